"""The buttons and menus at the foot of the window. Each action has a key, and no button ever comes or goes."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QActionGroup
from PySide6.QtWidgets import QHBoxLayout, QMenu, QToolButton, QWidget

from sonostream.clients.descriptions import printable
from sonostream.clients.monitor import registration_text
from sonostream.clients.monitor.actions import Operator
from sonostream.clients.monitor.follower import ViewChoices
from sonostream.clients.monitor.state import MonitorState


class Toolbar(QWidget):
    """The operator's controls. The window connects those that change only what is shown.

    operator: None for a finished case, which has only those.
    by_name: each action.
    """

    def __init__(self, operator: Operator | None, choices: ViewChoices, replay_bar: QWidget) -> None:
        super().__init__()
        self.by_name: dict[str, QAction] = {}
        self._operator = operator
        self._choices = choices
        self._probes: list[str | None] = []
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(0, 0, 0, 0)

        pages = QActionGroup(self)
        for name, keys in (("Scan", "F2"), ("Navigate", "F3"), ("Fetal", "F4")):
            self._button(pages.addAction(self._action(name, keys, checkable=True)))
        self._row.addSpacing(12)
        if operator:
            self._add_case_menu(operator)
            self._add_ct_menu(operator)
        self._add_view_menu()
        if operator:
            self._row.addSpacing(12)
            self._button(self._action("Pause", "Ctrl+P", operator.pause_or_resume, checkable=True))
            self._button(self._action("Check landmark", "F9", operator.check_landmark))
        self._row.addSpacing(12)
        self._row.addWidget(replay_bar, stretch=1000)
        self._row.addStretch(1)

    def display(self, state: MonitorState) -> None:
        self._list_probes(state)
        operator = self._operator
        if operator is None:
            return
        registrations = state.registrations
        possible = {
            ("New case", "Record", "Open recording", "Load CT", "Load CT, a pose for each bone"): state.status
            is not None,
            ("Pause", "Reset", "Save"): state.details is not None,
            ("Load the CT's picture", "Load plan", "Load landmarks"): bool(registrations),
            ("Lock",): operator.locked or bool(state.trusted_bones),
            ("Keep since bump",): registration_text.bumped(registrations) is not None,
            ("Next path",): bool(state.navigation.screws),
            ("Next landmark", "Check landmark"): bool(state.navigation.landmarks),
        }
        for names, is_possible in possible.items():
            for name in names:
                self.by_name[name].setEnabled(is_possible)
        self.by_name["Pause"].setChecked(operator.paused)
        self.by_name["Record"].setChecked(operator.recording)
        self.by_name["Lock"].setChecked(operator.locked)

    def _add_case_menu(self, operator: Operator) -> None:
        menu = self._menu("Case")
        menu.addAction(self._action("New case", "Ctrl+N", operator.new_case))
        menu.addAction(self._action("Record", "Ctrl+R", operator.toggle_recording, checkable=True))
        menu.addAction(self._action("Save", "Ctrl+S", operator.save))
        menu.addAction(self._action("Reset", "Ctrl+Backspace", operator.reset))
        menu.addAction(self._action("Open recording", "Ctrl+O", operator.open_recording))

    def _add_ct_menu(self, operator: Operator) -> None:
        menu = self._menu("CT and plan")
        menu.addAction(self._action("Load CT", "Ctrl+L", operator.load_ct))
        menu.addAction(self._action("Load CT, a pose for each bone", "Ctrl+Shift+L", partial(operator.load_ct, True)))
        menu.addAction(self._action("Load the CT's picture", "Ctrl+I", operator.load_ct_picture))
        menu.addAction(self._action("Lock", "Ctrl+K", operator.toggle_lock, checkable=True))
        menu.addAction(self._action("Keep since bump", "Ctrl+B", operator.keep_since_bump))
        menu.addSeparator()
        menu.addAction(self._action("Load plan", "Ctrl+J", operator.load_plan))
        menu.addAction(self._action("Next path", "F7", operator.next_screw))
        menu.addAction(self._action("Load landmarks", "Ctrl+M", operator.load_landmarks))
        menu.addAction(self._action("Next landmark", "F8", operator.next_landmark))

    def _add_view_menu(self) -> None:
        menu = self._menu("View")
        menu.addAction(self._action("Slice along the tool", "Ctrl+T", checkable=True))
        contents = QActionGroup(self)
        contents.setExclusionPolicy(QActionGroup.ExclusionPolicy.ExclusiveOptional)
        for name, keys in (("Slice the scan", "Ctrl+U"), ("Slice its coverage", "Ctrl+G")):
            menu.addAction(contents.addAction(self._action(name, keys, checkable=True)))
        menu.addSeparator()
        menu.addAction(self._action("Next probe", "Ctrl+Tab", self._next_probe))
        self._probe_menu = menu.addMenu("Probe")
        menu.addSeparator()
        full_screen = self._action("Full screen", "")
        full_screen.setText("Full screen\tF11")  # Every window of the monitor's has that key already.
        menu.addAction(full_screen)
        menu.addAction(self._action("Engineering panel", "F12", checkable=True))

    def _list_probes(self, state: MonitorState) -> None:
        probes = [None, *(state.status.probes if state.status else [])]
        if state.awaited_probe:
            probes.append(state.awaited_probe)
        if probes != self._probes:
            self._probes = probes
            self._probe_menu.clear()
            for probe in probes:
                action = self._probe_menu.addAction(printable(probe or "Any probe").replace("&", "&&"))
                action.setCheckable(True)
                action.triggered.connect(lambda _=False, probe=probe: self._choose_probe(probe))
        for probe, action in zip(probes, self._probe_menu.actions(), strict=True):
            action.setChecked(probe == self._chosen_probe())

    def _chosen_probe(self) -> str | None:
        return self._choices.probe if self._choices.probe in self._probes else None

    def _choose_probe(self, probe: str | None) -> None:
        self._choices.probe = probe

    def _next_probe(self) -> None:
        self._choose_probe(self._probes[(self._probes.index(self._chosen_probe()) + 1) % len(self._probes)])

    def _action(
        self, name: str, keys: str, handler: Callable[[], None] | None = None, checkable: bool = False
    ) -> QAction:
        action = QAction(name, self)
        action.setShortcut(keys)
        action.setToolTip(keys)
        action.setCheckable(checkable)
        action.setAutoRepeat(False)  # A foot that rests on a pedal must not check one landmark after another.
        if handler:
            action.triggered.connect(lambda: handler())
        self.addAction(action)
        self.by_name[name] = action
        return action

    def _button(self, action: QAction | None = None) -> QToolButton:
        button = QToolButton()
        button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        if action:
            button.setDefaultAction(action)
        self._row.addWidget(button)
        return button

    def _menu(self, title: str) -> QMenu:
        button = self._button()
        button.setText(f"{title} \N{BLACK DOWN-POINTING SMALL TRIANGLE}")
        button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        menu = QMenu(button)
        button.setMenu(menu)
        return menu
