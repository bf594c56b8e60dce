#!/bin/sh
# Runs a GoogleTest program and fails if it ends early, even with status 0, as the reference LAPACK makes it do.
# GoogleTest removes this file only when it finishes.
TEST_PREMATURE_EXIT_FILE=$(mktemp) || exit 1
export TEST_PREMATURE_EXIT_FILE
$OARLOCK_TEST_EMULATOR "$@"
status=$?
if [ -e "$TEST_PREMATURE_EXIT_FILE" ]; then
  rm -f "$TEST_PREMATURE_EXIT_FILE"
  echo "$1 ended before its tests did, with status $status" >&2
  exit 1
fi
exit $status
