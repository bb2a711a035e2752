"""`python -I __main__.py MODULE [ARGUMENT...]` answers requests with that module's `Service`."""

import os
import sys

if __name__ == "__main__":
    # Last on the path: the packages beside hangdiag may be built for another Python.
    sys.path.append(os.path.abspath(os.path.join(__file__, "../../../..")))
    from hangdiag.capture.workers.server import serve

    serve(*sys.argv[1:])
