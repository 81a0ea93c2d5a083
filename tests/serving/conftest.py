import logging

import pytest

from tests.serving.sites import Site


@pytest.fixture
def site(tmp_path, caplog):
    """Whatever a test calls Doe must stay out of the log, the status, the pages and the ledger."""
    caplog.set_level(logging.INFO, "proxedge.serve")
    yield (site := Site(tmp_path))
    told = [record.getMessage() for record in caplog.get_records("call")]
    told += [str(site.service.status()), *(x.read_text() for x in site.out.glob("*.html"))]
    site.service.close()
    told += [(site.out / "ledger.sqlite").read_text("latin-1")]
    for words in ("Doe John", "Doe_", "Doe.", "Doe-", "MRN-", "1.2.3.2"):
        assert not any(words in text for text in told), words
