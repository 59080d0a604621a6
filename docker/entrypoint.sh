#!/bin/sh
# The image's own model is the default, unless a folder of models is served in its place.
case "${FRCNN_MODELS:+--models} $*" in
    *--models*) ;;
    *) export FRCNN_MODEL="${FRCNN_MODEL:-$IMAGE_MODEL}" ;;
esac
exec frcnn "$@"
