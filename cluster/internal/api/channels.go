package api

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// The paths about channels.
const (
	ChannelsPath = "/v1/channels"
	PreviewPath  = ChannelsPath + "/preview"
)

// MaxChannels is the most that one answer lists.
const MaxChannels = 1000

// Channels answers ChannelsPath.
type Channels struct {
	Channels []model.Channel `json:"channels"`
	// More is set if the limit has left some out.
	More bool `json:"more"`
	// After is then the next page's "after", unless the busiest were asked for.
	After catalog.RecordingID `json:"after,omitempty"`
}

// The bounds of an answer to PreviewPath.
const (
	MaxPreviews    = 100
	MaxPreviewSize = 1024
)

// Preview is the beginning of a message.
type Preview struct {
	Position model.Position `json:"position"`
	Time     time.Time      `json:"time"`
	Producer string         `json:"producer"`
	// Size is the whole message's. Head has up to MaxPreviewSize bytes of it.
	Size int    `json:"size"`
	Head []byte `json:"head_base64"`
}
