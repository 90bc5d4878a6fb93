// Package ids makes the random values that tell members, clusters and histories apart.
package ids

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Source makes ids. The zero value is ready to use.
type Source struct {
	// Random must be safe for concurrent use, and never fail. Nil means crypto/rand.
	Random io.Reader
}

// Member returns the id of a new data directory under a name.
func (s Source) Member(name string) catalog.MemberID { return catalog.MemberID(name + "." + s.hex(6)) }

// Cluster returns the id of a new cluster.
func (s Source) Cluster() catalog.ClusterID { return catalog.ClusterID(s.hex(8)) }

// Process tells one run of a member from every other.
func (s Source) Process() string { return s.hex(8) }

// StartToken tells a start of a data directory from a start of its copy with the same number.
func (s Source) StartToken() string { return base32.StdEncoding.EncodeToString(s.bytes(7))[:10] }

// Tag returns the tag of a new recording.
func (s Source) Tag() batch.Tag { return batch.Tag(s.uint32()) }

// SpanJump returns a value for a mutation's SpanJump, in the range of catalog.RandomSpanJump.
func (s Source) SpanJump() batch.SpanID { return 1 + batch.SpanID(s.uint32()) }

// Nonce tells an object in the cold store from every other.
func (s Source) Nonce() uint64 { return binary.LittleEndian.Uint64(s.bytes(8)) }

func (s Source) uint32() uint32 { return binary.LittleEndian.Uint32(s.bytes(4)) }

func (s Source) hex(bytes int) string { return hex.EncodeToString(s.bytes(bytes)) }

func (s Source) bytes(count int) []byte {
	from := s.Random
	if from == nil {
		from = rand.Reader
	}
	random := make([]byte, count)
	if _, err := io.ReadFull(from, random); err != nil {
		panic(fmt.Sprintf("the random source has failed: %v", err))
	}
	return random
}
