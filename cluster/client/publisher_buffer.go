package client

import (
	"math/bits"
	"sync"
)

// The sizes of pooled buffers are the powers of two from 1 KiB to 512 KiB.
const smallestBufferBits, largestBufferBits = 10, 19

// batchBuffers is shared by all publishers, so that memory goes by the bytes in flight, and a publisher that is
// idle holds none.
var batchBuffers [largestBufferBits + 1]sync.Pool

// batchBuffer holds one batch from its first message until it is acknowledged.
type batchBuffer struct{ bytes []byte }

// sizeBits is the exponent of the smallest buffer that holds size bytes.
func sizeBits(size int) int { return max(bits.Len(uint(size-1)), smallestBufferBits) }

// takeBuffer returns a buffer of at least size bytes, with any content.
func takeBuffer(size int) *batchBuffer {
	class := sizeBits(size)
	if class > largestBufferBits {
		return &batchBuffer{make([]byte, size)}
	}
	if spare, found := batchBuffers[class].Get().(*batchBuffer); found {
		return spare
	}
	return &batchBuffer{make([]byte, 1<<class)}
}

// release lets any publisher have the buffer.
func (b *batchBuffer) release() {
	if class := sizeBits(len(b.bytes)); class <= largestBufferBits {
		batchBuffers[class].Put(b)
	}
}
