package api

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// FindFramesPath is where a member asks the leader what a replay to an Aeron client covers.
const FindFramesPath = PeerPrefix + "find-frames"

// The values that have a meaning of their own in an Aeron client's request for a replay.
const (
	FromStart catalog.BytePosition = -1

	// UntilStop follows an active recording, and UntilPresentEnd does not.
	UntilStop       = -1
	UntilPresentEnd = -2
)

// FindFrames is the body for FindFramesPath.
type FindFrames struct {
	Recording catalog.RecordingID  `json:"recording"`
	Position  catalog.BytePosition `json:"position"`
	Length    int64                `json:"length"`
}

// FrameRange answers it. It is exact, so any member can serve it.
type FrameRange struct {
	Tag  batch.Tag     `json:"tag"`
	AsOf catalog.Index `json:"as_of"`
	// Geometry and Joined are the recording's at that entry.
	Geometry catalog.Geometry     `json:"geometry"`
	Joined   catalog.BytePosition `json:"joined"`
	// The range is the frames that begin at From or later, and before Limit.
	From  catalog.BytePosition `json:"from"`
	Limit catalog.BytePosition `json:"limit"`
	// End is how far the recording reached.
	End catalog.BytePosition `json:"end"`
	// Cursor is that of the first message to read. The one before it ends at Before.
	Cursor catalog.Cursor       `json:"cursor"`
	Before catalog.BytePosition `json:"before"`
}

// Expose is the body for ExposePath. A zero stands for the default.
type Expose struct {
	Once
	TermLength int32 `json:"term_length,omitempty"`
	MTU        int32 `json:"mtu,omitempty"`
}
