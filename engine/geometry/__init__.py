"""Where a pixel is: transforms, poses, the imaged region and the scan-line grid."""
