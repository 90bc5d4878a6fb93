package catalog

import (
	"fmt"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// Object describes a run of whole, committed batches of one segment in the cold store. An object never changes.
type Object struct {
	// Cluster and Recording say in whose folder it is. They stay as they are through a restore or a migration.
	Cluster   ClusterID   `json:"cluster"`
	Recording RecordingID `json:"recording"`

	First batch.Position `json:"first"`
	End   batch.Position `json:"end"`
	// Span is that of the last message, and Nonce is random. So no two histories, and no two tries, share a key.
	Span  batch.SpanID `json:"span"`
	Nonce uint64       `json:"nonce"`
	// Epoch is the one that ordered the upload. No other can enter the object in the catalog.
	Epoch Index `json:"epoch,omitempty"`

	Oldest batch.Time `json:"oldest"`
	Newest batch.Time `json:"newest"`

	// Bytes is what the batches take in a segment, and Size what the object takes in the store.
	Bytes int64 `json:"bytes"`
	Size  int64 `json:"size"`
	// IndexAt is where the frames end. Checksum covers the index that follows them, which has each frame's own.
	IndexAt  int64  `json:"index_at"`
	Checksum uint32 `json:"checksum"`

	StartsSegment bool `json:"starts_segment,omitempty"`
	EndsSegment   bool `json:"ends_segment,omitempty"`
}

// Key is the object's name in the store. It holds no text of a user's.
func (o Object) Key() string {
	return fmt.Sprintf("%s/objects/%d/%020d-%020d-%d-%d-%016x",
		o.Cluster, o.Recording, o.First, o.End, o.Span, o.Epoch, o.Nonce)
}
