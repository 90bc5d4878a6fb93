package model

import (
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// ReplicationState is running, synced, stopped or failed.
type ReplicationState = catalog.ReplicationState

// Replication describes the newest copy from another cluster into a recording.
type Replication struct {
	State           ReplicationState `json:"state"`
	Source          []string         `json:"source"`
	SourceCluster   ClusterID        `json:"source_cluster_id"`
	SourceRecording RecordingID      `json:"source_recording"`
	Follow          bool             `json:"follow"`
	Until           *Position        `json:"until,omitempty"`
	// Live is true while it gets each message as the source commits it.
	Live bool `json:"live"`
	// Lag counts the messages still to copy, as of the last word from the source. It is nil unless
	// the replication is running and this leader has heard from the source.
	Lag *uint64 `json:"lag,omitempty"`
	// Problem says why it failed, or what holds it up.
	Problem string `json:"problem,omitempty"`
}
