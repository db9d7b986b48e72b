"""serve and token."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from medquorum.base.errors import MedquorumError
from medquorum.cli import options
from medquorum.cli.manage import Commands
from medquorum.cli.output import show, table
from medquorum.pacs.address import check_extra

if TYPE_CHECKING:
    from medquorum.store.tokens import Tokens

_NETWORK = "Beyond this computer"
_NEEDED = ("fastapi", "httptools", "huey", "prometheus_client", "python_multipart", "uvicorn")


def serve(
    model: Annotated[
        list[Path] | None,
        Option("--model", "-m", help="Also serve this panel folder or model file. Repeats."),
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    pacs: Annotated[
        Path | None, Option(metavar="TOML", help="Also be a DICOM node, as this file says.")
    ] = None,
    ray: options.Ray = None,
    host: Annotated[
        str, Option(help="The address to listen on.", rich_help_panel=_NETWORK)
    ] = "127.0.0.1",
    certificate: Annotated[
        Path | None, Option(metavar="PEM", help="For TLS.", rich_help_panel=_NETWORK)
    ] = None,
    key: Annotated[
        Path | None, Option(metavar="PEM", help="Its private key.", rich_help_panel=_NETWORK)
    ] = None,
    behind_proxy: Annotated[
        bool,
        Option("--behind-proxy", help="A proxy in front provides TLS.", rich_help_panel=_NETWORK),
    ] = False,
    name: Annotated[
        list[str] | None,
        Option(help="A host name that people reach it by. Repeats.", rich_help_panel=_NETWORK),
    ] = None,
) -> None:
    """Serve the web page and the API, and print a link to them."""
    if not all(map(find_spec, _NEEDED)):
        raise MedquorumError("serve needs its extra: pip install 'medquorum[serve]'")
    if pacs:
        check_extra("--pacs")
    from medquorum.service.server import Listening, run
    from medquorum.workflows.spreading import ray_address

    def ready(address: str, token: str, node: str | None) -> None:
        link = f"{address}/#token={token}"
        lines = [f"Open {link}", "The link is a key to every scan here, until the next start."]
        lines += [f"The DICOM node is {node}"] * bool(node)
        show({"url": address, "token": token, "link": link, "node": node}, lines)

    run(
        Listening(host, port, certificate, key, behind_proxy, name or []),
        model or [],
        pacs,
        ray_address(ray),
        ready,
    )


def token_add(
    name: Annotated[str, Argument(help="Who or what will use it.")],
    role: Annotated[str, Option(help="read scans, or also manage models.")] = "read",
) -> None:
    """Make a token, and print it this once."""
    token = _tokens().add(name, role.lower())
    show({"name": name, "role": role.lower(), "token": token}, [token])


def token_remove(name: Annotated[str, Argument(help="The token's name.")]) -> None:
    """Revoke a token, at once."""
    _tokens().revoke(name)
    show({"removed": name}, [f"Revoked {name}."])


def token_list() -> None:
    """List the tokens' names and roles."""
    people = _tokens().people()
    show({"tokens": people}, table([list(vars(each).values()) for each in people]) or ["None yet."])


def _tokens() -> "Tokens":
    from medquorum.store.database import Database
    from medquorum.store.tokens import Tokens

    return Tokens(Database())


TOKEN: Commands = {"add": token_add, "remove": token_remove, "list": token_list}
