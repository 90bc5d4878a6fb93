package transport

import (
	"errors"
	"io"
	"os"
	"time"
)

// outgoing is the bytes of some parts that are still to be encrypted.
type outgoing struct {
	first []byte
	rest  [][]byte
}

func (o outgoing) size() int { return len(o.first) + int(totalLength(o.rest)) }

// moveTo fills p, and returns what is left. There must be bytes enough.
func (o outgoing) moveTo(p []byte) outgoing {
	for {
		n := copy(p, o.first)
		if n == len(p) {
			return outgoing{first: o.first[n:], rest: o.rest}
		}
		p = p[n:]
		o = outgoing{first: o.rest[0], rest: o.rest[1:]}
	}
}

// encrypt turns the first size bytes, at most a stride, into records, and returns what is left. All earlier
// records must have been written.
//
// It copies the bytes together a record at a time. So a record is full however small the parts are, and the
// compiler sees that the parts are not kept, which lets the callers of Post leave theirs on the stack.
func (s *secureStream) encrypt(from outgoing, size int) (left outgoing, err error) {
	if size <= recordBytes {
		s.below.hurry()
	}
	staging := s.small[:]
	if size > len(staging) {
		pooled := newStride()
		defer pooled.release()
		staging = pooled.data[:recordBytes]
	}
	for size > 0 && err == nil {
		record := staging[:min(size, len(staging))]
		from = from.moveTo(record)
		size -= len(record)
		_, err = s.tls.Write(record)
	}
	return from, err
}

// tryWrite encrypts and writes a frame until the socket is full, and returns how many of its bytes that took.
// Records cannot be taken back, so it adds those that the socket had no room for to the queue, which must be
// empty, and returns their size too. Errors are left for the blocking write of the remainder to find.
func (s *secureStream) tryWrite(h *header, parts [][]byte, q *queue) (taken, queued int) {
	left := outgoing{first: h[:], rest: parts}
	for total := left.size(); taken < total && queued == 0; {
		size := min(total-taken, strideBytes)
		var err error
		if left, err = s.encrypt(left, size); err != nil {
			break // crypto/tls fails all later writes too
		}
		taken += size
		if records := s.below.take(); records != nil {
			written := tryWrite(s.below.Conn, records.data, nil)
			queued = q.addEncrypted(records.data[written:])
			records.release()
		}
	}
	return taken, queued
}

// Write blocks until the socket has taken all of p.
func (s *secureStream) Write(p []byte) (int, error) { return s.writeAll(outgoing{first: p}) }

// writeAll blocks until the socket has taken all of the bytes.
func (s *secureStream) writeAll(left outgoing) (written int, err error) {
	for total := left.size(); written < total; {
		size := min(total-written, strideBytes)
		if left, err = s.encrypt(left, size); err != nil {
			return written, err
		}
		if err := s.flush(); err != nil {
			return written, err
		}
		written += size
	}
	return written, nil
}

// writeFile sends front and then a range of f, and returns how much of the range there was.
func (s *secureStream) writeFile(front []byte, f *os.File, offset, length int64) (sent int64, err error) {
	if len(front) >= strideBytes || length == 0 {
		_, err = s.Write(front)
		front = nil
	}
	for sent < length && err == nil {
		var n int
		n, err = s.encryptFile(front, f, offset+sent, length-sent)
		err = errors.Join(err, s.flush())
		front = nil
		sent += int64(n)
	}
	return sent, err
}

// encryptFile turns front and the beginning of a range into a stride of records. It returns how much of the
// range that took.
func (s *secureStream) encryptFile(front []byte, f *os.File, offset, length int64) (int, error) {
	staging := newStride()
	defer staging.release()
	plain := staging.data[:min(int64(len(front))+length, strideBytes)]
	copy(plain, front)
	n, err := f.ReadAt(plain[len(front):], offset)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	_, writeErr := s.tls.Write(plain[:len(front)+n])
	return n, errors.Join(err, writeErr)
}

// flush blocks until the socket has taken the records that have been made.
func (s *secureStream) flush() error {
	records := s.below.take()
	if records == nil {
		return nil
	}
	defer records.release()
	_, err := s.socket.Write(records.data)
	return err
}

// CloseWrite tells the peer that nothing more will come.
func (s *secureStream) CloseWrite() error {
	if err := s.tls.CloseWrite(); err != nil {
		return err
	}
	// crypto/tls believes that its farewell has left, and has set a deadline that fails all later writes.
	_ = s.SetWriteDeadline(time.Time{})
	return s.flush()
}
