package model

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Restored is what a restore has made.
type Restored struct {
	// Cluster is the new cluster's id, and From the original's.
	Cluster catalog.ClusterID `json:"cluster"`
	From    catalog.ClusterID `json:"from"`
	// Point is when the backup was written.
	Point time.Time `json:"point"`
	// Partial means that the backup was written while uploads were unfinished, so it is not of one moment.
	Partial bool `json:"partial,omitempty"`
	// Recordings say where each one ends.
	Recordings []Recording `json:"recordings"`
	// DroppedSnapshots held snapshots that the backup had only in part, or that lay beyond its end.
	DroppedSnapshots []RecordingID `json:"dropped_snapshots,omitempty"`
}
