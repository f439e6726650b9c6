"""A robot alone on a level floor, several copies at a time in vector lanes.

These are MuJoCo's own equations (see "Computation" in its documentation), for the part of its models that the
built-in robots need. A step that needs anything else is refused, and is then left to MuJoCo.
"""
