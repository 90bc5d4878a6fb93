// Package coldtest hands the cold stores that misbehave to the project's tests outside this folder. It is not part of
// the promised API.
package coldtest

import (
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

type (
	// Memory is a store for cluster.Env that works under testing/synctest.
	Memory = buckettest.Memory
	// S3 is an S3 server in this process, on loopback.
	S3 = buckettest.S3
	// Fault is what an S3 does to one request.
	Fault = buckettest.Fault
)

// The faults of an S3.
const (
	Sound = buckettest.Sound
	Slow  = buckettest.Slow
	Busy  = buckettest.Busy
	Cut   = buckettest.Cut
)

// ErrCut has a Memory break a request late.
var ErrCut = buckettest.ErrCut

// NewMemory returns an empty store.
func NewMemory() *Memory { return buckettest.NewMemory() }

// NewS3 starts a server, which stops when the test ends.
func NewS3(t testing.TB) *S3 { return buckettest.NewS3(t) }
