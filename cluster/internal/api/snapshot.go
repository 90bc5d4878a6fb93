package api

// SnapshotChannels begins the name of every channel that holds consumers' snapshots.
const SnapshotChannels = "tapedeck.snapshot/"
