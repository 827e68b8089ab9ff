"""3-D images: bone volumes, CTs and ultrasound scans."""
