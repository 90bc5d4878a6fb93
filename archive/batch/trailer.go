package batch

const (
	// TrailerOverhead is what a trailer adds to a batch beyond its own bytes.
	TrailerOverhead = 5
	// trailerMark ends a body with a trailer. Recovery takes a bad batch that ends in a zero for an unfinished write.
	trailerMark = 'T'
)

// HasTrailer reports whether the batch is of version 2. It needs only the header.
func (b Batch) HasTrailer() bool { return b[6] == trailerVersion }

// Trailer returns what follows the messages, which points into the batch. It is nil in version 1.
func (b Batch) Trailer() []byte {
	if !b.HasTrailer() {
		return nil
	}
	_, trailer := b.splitBody()
	return trailer
}

// splitBody finds nothing in a body whose end is malformed, and Largest then calls it damaged.
func (b Batch) splitBody() (messages Body, trailer []byte) {
	body := b[HeaderSize:]
	end := len(body) - TrailerOverhead
	if end < 0 || body[len(body)-1] != trailerMark {
		return nil, nil
	}
	length := le.Uint32(body[end:])
	if uint64(length) > uint64(end) {
		return nil, nil
	}
	begin := end - int(length)
	return Body(body[:begin:begin]), body[begin:end:end]
}

// FinishWithTrailer is Finish for a batch of version 2. It copies the trailer in.
func (b *Builder) FinishWithTrailer(producer ProducerID, first Sequence, trailer []byte) Batch {
	b.data = append(b.data, trailer...)
	b.data = le.AppendUint32(b.data, uint32(len(trailer)))
	b.data = append(b.data, trailerMark)
	Batch(b.data).seal(trailerVersion, Header{Producer: producer, Sequence: first, Count: b.count})
	return b.data
}

// AppendPlain appends the batches in data to dst as version 1, without their trailers. They must have been
// checked already, since they get new checksums.
func AppendPlain(dst, data []byte) []byte {
	for len(data) > 0 {
		h := Batch(data).Header()
		begin := len(dst)
		dst = append(dst, data[:HeaderSize]...)
		dst = append(dst, Batch(data[:h.Size]).Body()...)
		Batch(dst[begin:]).seal(plainVersion, h)
		data = data[h.Size:]
	}
	return dst
}
