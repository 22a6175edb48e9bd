"""What an editor asks of a file: values under the cursor, definitions, and the names in sight."""


class Index:
    pass
