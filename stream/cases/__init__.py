"""One patient's case: its probes and senders, CTs and registrations, scans and findings."""
