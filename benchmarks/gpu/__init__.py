"""`make check-gpu`: checks and times the GPU engine, with no network and no OpenVINO."""
