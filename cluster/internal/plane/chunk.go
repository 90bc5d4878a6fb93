package plane

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// sizeOf is a chunk's size in bytes, whether it is in memory or a range of a file.
func sizeOf(chunk store.Chunk) int64 { return int64(len(chunk.Data)) + chunk.Length }

// isEmpty reports whether a read found no message.
func isEmpty(chunk store.Chunk) bool { return chunk.End == chunk.From }

// bytesBehind estimates what lies between a chunk and head, from the size of the chunk's messages. It is
// at least 1 if any message does.
func bytesBehind(chunk store.Chunk, head batch.Position) int64 {
	if chunk.End >= head || isEmpty(chunk) {
		return 0
	}
	estimate := float64(head-chunk.End) * float64(sizeOf(chunk)) / float64(chunk.End-chunk.From)
	return int64(min(estimate, 1<<62)) + 1
}

// sendChunk blocks until the socket has taken the frame.
func sendChunk(conn *transport.Conn, t transport.FrameType, fields wire.Fields, chunk store.Chunk) error {
	if chunk.File != nil {
		return conn.SendFile(t, fields[:], chunk.File, chunk.Offset, chunk.Length)
	}
	return conn.Send(t, fields[:], chunk.Data)
}
