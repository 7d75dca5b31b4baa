"""From statistics to parameters. Nothing here touches the data."""
