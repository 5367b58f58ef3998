"""robustvit report"""

from pathlib import Path

from robustvit.config.parser import Parser
from robustvit.reporting.page import write_page
from robustvit.text import valid_text


def run(argv: list[str]) -> None:
    parser = Parser(prog="robustvit report", description="Write DIR/report.html, one page about all the runs in DIR.")
    parser.add_argument("folder", metavar="DIR", help="A run, an evaluation, or a folder with any number of them.")
    print(valid_text(str(write_page(Path(parser.parse_args(argv).folder).expanduser()))))
