import os
import signal

# Keeps Ray on loopback. It reads this once, when it is imported.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
# A run in the background ignores SIGINT, and then `ray.cancel` would do nothing.
signal.signal(signal.SIGINT, signal.default_int_handler)
