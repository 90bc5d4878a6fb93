package api

import (
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// The paths for a client that brings Aeron's frames itself.
const (
	ExtendAeronPath = RecordingPath + "/aeron/extend"
	AeronTailPath   = RecordingPath + "/aeron/tail"

	AeronSubscriptionsPath   = "/v1/aeron/subscriptions"
	EndAeronSubscriptionPath = AeronSubscriptionsPath + "/end"
)

// ExtendAeron is the body for ExtendAeronPath.
type ExtendAeron struct {
	Once
	From  catalog.BytePosition `json:"from"`
	Aeron model.Aeron          `json:"aeron"`
}

// The paths on which a member with an Aeron client or publisher asks the leader.
const (
	AeronChangePath    = PeerPrefix + "aeron/change"
	AeronJoinPath      = PeerPrefix + "aeron/join"
	AeronCopyPath      = PeerPrefix + "aeron/copy"
	AeronTruncatePath  = PeerPrefix + "aeron/truncate"
	AeronPurgePath     = PeerPrefix + "aeron/purge"
	AeronTrimPath      = PeerPrefix + "aeron/trim"
	AeronPositionsPath = PeerPrefix + "aeron/positions"
)

// Passed is a change that a member has accepted from a caller, and repeats to the leader until it is answered.
type Passed[Change any] struct {
	Once
	Caller string `json:"caller"`
	// Grants are those of a caller that is limited to some channels.
	Grants string `json:"grants,omitempty"`
	// Term is the only Raft term in which this try may take effect.
	Term      raftstate.Term      `json:"term"`
	Recording catalog.RecordingID `json:"recording,omitempty"`
	Change    Change              `json:"change"`
}

// AeronSubscribe asks that the publishers of a channel and stream be recorded.
type AeronSubscribe struct {
	Channel  string
	Stream   catalog.StreamID
	AutoStop bool
	// Extends is the recording that the publisher continues, or 0.
	Extends catalog.RecordingID
	// Control is the channel's control address, resolved and checked.
	Control string
	Asker   catalog.Asker
}

// AeronUnsubscribe names a subscription by its channel and stream or, without a channel, by its id.
type AeronUnsubscribe struct {
	ID      catalog.SubscriptionID
	Channel string
	Stream  catalog.StreamID
}

// EndAeronSubscription is the body for EndAeronSubscriptionPath.
type EndAeronSubscription struct {
	ID catalog.SubscriptionID `json:"id"`
}

// AeronJoin is a publisher that has appeared on a subscription.
type AeronJoin struct {
	Subscription catalog.SubscriptionID `json:"subscription"`
	Session      catalog.SessionID      `json:"session"`
	Source       string                 `json:"source"`
	Geometry     catalog.Geometry       `json:"geometry"`
	At           catalog.BytePosition   `json:"at"`
	// Newest is the last recording that the member knew of when it heard the publisher.
	Newest catalog.RecordingID `json:"newest"`
}

// AeronTail is the padding after a recording's last message, from the writer whose claim is of that generation.
// It is the body for AeronTailPath.
type AeronTail struct {
	Generation catalog.Index `json:"generation"`
	Tail       catalog.Mark  `json:"tail"`
}

// AeronEnd is the end of a publisher's stream, from the writer whose claim is of that generation.
type AeronEnd struct {
	Generation catalog.Index
	// Problem is set if the publisher has or may have sent more, which cannot be had or stored. Its client gets Code.
	Problem string
	Code    catalog.AeronCode
	// Silent is set if the publisher has only fallen silent.
	Silent bool
	// Unheard is set if it has been silent ever since a takeover.
	Unheard bool
}

// AeronReport is an error for the client that made a subscription.
type AeronReport struct {
	Subscription catalog.SubscriptionID
	Code         catalog.AeronCode
	Text         string
}

// AeronCopy is the descriptor of a recording in another Aeron archive, which is to be copied.
type AeronCopy struct {
	// Into is a stopped recording to continue, or 0 for a new one.
	Into     catalog.RecordingID  `json:"into,omitempty"`
	Stream   catalog.StreamID     `json:"stream"`
	Geometry catalog.Geometry     `json:"geometry"`
	Session  catalog.SessionID    `json:"session"`
	Source   string               `json:"source"`
	Channel  string               `json:"channel"`
	Start    catalog.BytePosition `json:"start"`
	// Copier lets the copy be stopped if its replication dies.
	Copier catalog.Copier `json:"copier,omitzero"`
}

// AeronTrim raises the start that Aeron clients see, deletes what lies below that start, or both.
type AeronTrim struct {
	Start  *catalog.BytePosition `json:"start,omitempty"`
	Delete bool                  `json:"delete,omitempty"`
}

// AeronPositions is how far a recording reaches for Aeron clients.
type AeronPositions struct {
	Start catalog.BytePosition `json:"start"`
	// End is committed. Its byte position includes any padding after the last message.
	End    catalog.Mark `json:"end"`
	Active bool         `json:"active,omitempty"`
}
