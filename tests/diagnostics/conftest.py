def pytest_addoption(parser):
    parser.addoption("--refresh", action="store_true", help="store the diagnostics' present renderings")
