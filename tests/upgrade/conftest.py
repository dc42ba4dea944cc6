import pytest

from tests.support.releases import RELEASES, Release
from tests.upgrade.site import Site


@pytest.fixture(scope="session", params=RELEASES)
def commit(request):
    return request.param


@pytest.fixture(scope="session")
def old_release(commit, tmp_path_factory):
    """A test that asks for it runs once for each release. It is shared, so do not upgrade it."""
    return Release.install(commit, tmp_path_factory.mktemp(commit))


@pytest.fixture
def site(old_release, broker, make_daemon, tmp_path_factory):
    """Its broker has the old release's ACL, which must deny nothing that anyone sends."""
    site = Site(tmp_path_factory.mktemp("site"), broker, make_daemon, old_release)
    yield site
    assert not site.denied()
