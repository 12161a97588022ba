import sys

from tests.lifecycle.faults import batch

sys.exit(batch.main())
