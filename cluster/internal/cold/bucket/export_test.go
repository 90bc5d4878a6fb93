package bucket

// Destination lets a test see where requests would go, without making one.
var Destination = destination
