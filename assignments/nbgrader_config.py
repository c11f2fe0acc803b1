"""nbgrader reads this file when it is run in this directory."""

c = get_config()  # type: ignore[name-defined]  # noqa: F821

c.CourseDirectory.course_id = "kanpnp"
c.Execute.timeout = 300  # seconds for one cell: a student's experiment may train many networks
