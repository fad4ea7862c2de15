import signal

# A shell starts a background job with SIGINT ignored, and children inherit that. The Ctrl-C tests would then hang.
signal.signal(signal.SIGINT, signal.default_int_handler)
