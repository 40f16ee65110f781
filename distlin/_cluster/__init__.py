"""Running a job on `distributed`: checks of the workers, and the dashboard's `/distlin` page."""
