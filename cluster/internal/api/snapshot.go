package api

// SnapshotChannels begins the name of every channel that holds consumers' snapshots.
const SnapshotChannels = "tapedeck.snapshot/"

// SnapshotHolds begins the name of the hold that each snapshot has on its recording.
const SnapshotHolds = "snapshot/"
