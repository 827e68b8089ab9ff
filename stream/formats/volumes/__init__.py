"""3-D images: bone volumes, CTs, segmentations and ultrasound scans."""
