"""How bright one head's tissues are."""

from dataclasses import dataclass

from sonostream.simulators.fetal.proportions import Variety


@dataclass(frozen=True)
class Tissues:
    """Grey levels, where the skull is about 1.

    mantle: the cerebrum's wall, which in life is nearly as dark as fluid.
    nuclei: the thalami, the basal ganglia and the brainstem.
    cisterns: the vessels and membranes around the brainstem.
    plexus: the choroid plexus. 0 leaves it out.
    surfaces: the echo of a membrane that faces the beam. 0 leaves only the tissues' own contrast, as in an MRI.
    """

    fluid: float
    mantle: float
    nuclei: float
    cisterns: float
    plexus: float
    surfaces: float

    @classmethod
    def random(cls, draw: Variety) -> "Tissues":
        fluid = draw(0.015, 0.06, wild=(0, 0.14))
        mantle = fluid + draw(0.02, 0.07, wild=(0.02, 0.36))
        return cls(
            fluid=fluid,
            mantle=mantle,
            nuclei=mantle * draw(0.9, 1.2, wild=(0.6, 1.5)) + draw(0.03, 0.1, wild=(-0.05, 0.12)),
            cisterns=draw(0.3, 0.55, wild=(-0.4, 0.9)),
            plexus=0.0 if draw.odd(0.3) else draw(0.34, 0.6, wild=(0.35, 0.9)),
            surfaces=0.0 if draw.odd(0.25) else draw(0.6, 0.95, wild=(0.1, 0.9)),
        )
