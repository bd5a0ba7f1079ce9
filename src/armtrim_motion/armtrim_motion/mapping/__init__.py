"""From depth images to a signed distance field."""
