package api

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// SnapshotChannels begins the name of every channel that holds consumers' snapshots.
const SnapshotChannels = "tapedeck.snapshot/"

// SnapshotHolds begins the name of the hold that each snapshot has on its recording.
const SnapshotHolds = "snapshot/"

// SnapshotChannel is the channel that holds a recording's snapshots of one name.
func SnapshotChannel(subject catalog.RecordingID, name string) string {
	return fmt.Sprintf("%s%d/%s", SnapshotChannels, subject, name)
}

// ParseSnapshotChannel undoes SnapshotChannel. A subject that is no number becomes 0, which no recording has.
func ParseSnapshotChannel(channel string) (subject catalog.RecordingID, name string, ofSnapshots bool) {
	rest, ofSnapshots := strings.CutPrefix(channel, SnapshotChannels)
	number, name, _ := strings.Cut(rest, "/")
	id, err := strconv.ParseUint(number, 10, 64)
	if !ofSnapshots || err != nil {
		return 0, "", ofSnapshots
	}
	return catalog.RecordingID(id), name, true
}

// SnapshotHold names a snapshot's hold. Each has its own, so a slow writer can never move another's.
func SnapshotHold(name string, storedIn catalog.RecordingID) string {
	return fmt.Sprintf("%s%s/%d", SnapshotHolds, name, storedIn)
}
