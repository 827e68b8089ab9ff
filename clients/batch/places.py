"""The former name of `paths.InputPaths`."""

from sonostream.clients.batch.paths import InputPaths

Place = InputPaths
