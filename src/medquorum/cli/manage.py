"""model, panel and trust."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import medquorum
from medquorum import starters
from medquorum.cli import sharing
from medquorum.cli.options import LabelMap
from medquorum.cli.output import note, show, table

Folder = Annotated[Path, Argument(help="The panel folder.")]


def model_show(
    model: Annotated[Path, Argument(help="A model file, a starter or a panel.")],
) -> None:
    """Print a model's card and signer, without running it."""
    from medquorum.cli.summaries import model_lines

    if starters.located(model).is_dir():
        panel_list(model)
    info = medquorum.describe(model)
    show(info, model_lines(info))


def panel_add(
    panel: Folder,
    models: Annotated[list[Path], Argument(help="Model files.")],
    label_map: LabelMap = None,
) -> None:
    """Check models and copy them into a panel. Nothing is retrained."""
    added = medquorum.panel_add(panel, models, label_map=label_map)
    show({"added": added}, [f"Added {file}" for file in added] or ["Already in the panel."])


def panel_remove(panel: Folder, member: Annotated[str, Argument(help="A member's name.")]) -> None:
    """Take a member out of a panel. Its file moves to the sub-folder removed/."""
    moved = medquorum.panel_remove(panel, member)
    show({"removed": moved}, [f"Moved to {moved}"])


def panel_list(panel: Folder) -> None:
    """List a panel's members."""
    from medquorum.cli.summaries import member_lines
    from medquorum.panels.membership import votes_in

    members, problems = medquorum.panel_list(panel)
    for problem in problems:
        note(problem.message)
    votes = votes_in(panel, members)
    show({"members": members, "votes": votes, "problems": problems}, member_lines(members, votes))
    raise Exit(1 if problems else 0)


def trust_key() -> None:
    """Print this site's public key, for others to trust."""
    key = medquorum.own_key()
    show({"key": key}, [key])


def trust_add(
    key: Annotated[str, Argument(help="What 'medquorum trust key' prints at their site.")],
    name: Annotated[str | None, Option(help="What to call them here.")] = None,
) -> None:
    """Accept models from a signer."""
    key = key.strip().lower()
    name = name or key[:12]
    medquorum.trust(key, name)
    show({"key": key, "name": name}, [f"Trusting {name}."])


def trust_remove(signer: Annotated[str, Argument(help="A name or a key.")]) -> None:
    """Stop accepting a signer's models."""
    show(
        {"removed": medquorum.distrust(signer)},
        [f"No longer trusting {signer}. Their models have lost their votes in every panel here."],
    )


def trust_list() -> None:
    """List the signers whose models are accepted."""
    signers = [{"name": name, "key": key} for key, name in medquorum.trusted().items()]
    show({"signers": signers}, table([list(s.values()) for s in signers]) or ["No signers yet."])


Commands = dict[str, Callable[..., None]]

MODEL: Commands = {"show": model_show, "import": sharing.model_import, "audit": sharing.model_audit}
PANEL: Commands = {
    "add": panel_add,
    "remove": panel_remove,
    "list": panel_list,
    "fit": sharing.panel_fit,
}
TRUST: Commands = {"key": trust_key, "add": trust_add, "remove": trust_remove, "list": trust_list}
