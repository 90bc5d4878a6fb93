package api

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// The paths that operators use for a standby.
const (
	StandbyPath        = "/v1/standby"
	StartStandbyPath   = StandbyPath + "/start"
	PromotePath        = StandbyPath + "/promote"
	StopStandbyPath    = StandbyPath + "/stop"
	CatchUpStandbyPath = StandbyPath + "/catch-up"
	ForgetStandbyPath  = StandbyPath + "/forget"
)

// DefaultStandbyDelay is how long a standby waits before it follows a purge or a truncation.
const DefaultStandbyDelay = time.Hour

// StartStandby is the body for StartStandbyPath.
type StartStandby struct {
	Once
	Source []string `json:"source"`
	// Without a Delay it is the one that the cluster had before, or else DefaultStandbyDelay.
	Delay *time.Duration `json:"delay_ns,omitempty"`
}

// Promote is the body for PromotePath.
type Promote struct {
	Once
	Force bool `json:"force,omitempty"`
}

// ForgetStandby is the body for ForgetStandbyPath.
type ForgetStandby struct {
	Once
	Cluster catalog.ClusterID `json:"cluster_id"`
}
