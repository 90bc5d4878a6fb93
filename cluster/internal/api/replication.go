package api

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// The paths of replication from another cluster.
const (
	ReplicationsPath    = "/v1/replications"
	StopReplicationPath = RecordingPath + "/replication/stop"

	SourceViewsPath = PeerPrefix + "source-views"
)

// Replicate is the body for ReplicationsPath.
type Replicate struct {
	Once
	Source []string `json:"source"`
	// Recording is an id in the source. If it is 0, Channel names the recording there.
	Recording catalog.RecordingID `json:"recording,omitempty"`
	Channel   string              `json:"channel,omitempty"`
	Stream    *catalog.StreamID   `json:"stream,omitempty"`
	// Unambiguous refuses Recording if the source also has a channel that is named like that number.
	Unambiguous bool `json:"unambiguous,omitempty"`

	Into         catalog.RecordingID `json:"into,omitempty"`
	New          bool                `json:"new,omitempty"`
	Until        *batch.Position     `json:"until,omitempty"`
	Follow       bool                `json:"follow,omitempty"`
	ThroughStops bool                `json:"through_stops,omitempty"`
}

// Replicating answers it.
type Replicating struct {
	Recording model.Recording `json:"recording"`
	// Until is how far this request wants the copy to get.
	Until batch.Position `json:"until"`
}
