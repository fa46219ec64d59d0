"""Running a pipeline in workers, and handing over its batches."""
