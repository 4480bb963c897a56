"""What devices and the server share: records, settings, time, media and the wire protocol."""
