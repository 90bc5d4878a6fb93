package udp

import (
	"bytes"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

// Whatever their own peer sends, an image yields only consecutive whole frames and a sender stays in one piece.
func FuzzStreams(f *testing.F) {
	separator := []byte("\xffnext")
	pad := frame.Header{Length: 4096, Stream: stream, TermID: small.InitialTermID, TermOffset: 128}.Append(nil)
	twoFrames := slices.Concat(data(small, 96, 32), data(small, 128, 64))
	for _, seed := range [][][]byte{
		{setup(small, 0), data(small, 64, 64), pad, data(small, 0, 64), heartbeat(small, 4224, frame.EndOfStream)},
		{setup(small, 32), data(small, 0, 96), twoFrames, data(small, 32, 64)},
		{status(small, 0, 4096), nak(small, 1408, 64), status(small, 8192, 1<<20), nak(small, 0, 1<<20)},
	} {
		f.Add(bytes.Join(seed, separator))
	}
	peer := route{remote: listen(f).Address()}
	f.Fuzz(func(t *testing.T, datagrams []byte) {
		// The test takes the place of the socket's reading goroutine, so there must be no other.
		socket := must(bind(SocketConfig{Address: loopback}))
		close(socket.served)
		defer socket.Close()
		receiver := must(socket.Receive(ReceiverConfig{StreamID: stream.StreamID, SessionID: &stream.SessionID}))
		sender := must(socket.Send(SenderConfig{Stream: stream, Geometry: small, Destination: peer.remote}))
		for range 12 {
			check(t, sender.Offer(make([]byte, 7000)))
		}
		var image *Image
		var position frame.Position
		for datagram := range bytes.SplitSeq(datagrams, separator) {
			socket.onDatagram(datagram, peer)
			socket.afterBatch()
			if image == nil {
				if image = receiver.next(); image == nil {
					continue
				}
				image.Start()
				position = image.JoinPosition()
			}
			run, _ := image.Poll()
			for f := range frame.All(run.Frames) {
				if f.Position(image.Geometry()) != position {
					t.Fatalf("a frame of position %d came at %d", f.Position(image.Geometry()), position)
				}
				position += f.Span()
			}
			if run.End != position {
				t.Fatalf("frames up to %d are said to end at %d", position, run.End)
			}
		}
	})
}
