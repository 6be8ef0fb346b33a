"""The trial kit's program. docs/trial.md says what it does for an admin.

It runs as three kinds of process, so that no fault loses the report or leaves a process behind:

- `__main__` is the supervisor. It copies the kit to a `workspace`, and in the end clears that away.
- `steps` takes the checks of `check_*` in turn. They run loads through `slurm`, or else `direct`,
  and add to the `report`.
- `job` and `probe` are started by the checks. Only they load CUDA or NVML, which can hang or crash.
"""
