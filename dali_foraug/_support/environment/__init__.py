"""What the launcher and the machine give this process: its rank, its device and its cores."""
