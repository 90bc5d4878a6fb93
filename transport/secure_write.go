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

// encrypt turns up to a stride of the bytes into records, and returns how many it took and what is left.
//
// It copies them together a record at a time. So a record is full however small the parts are, and the compiler
// sees that the parts are not kept, which lets the callers of Post leave theirs on the stack.
func (s *secureStream) encrypt(from outgoing) (taken int, left outgoing, err error) {
	staging := newStride()
	defer staging.release()
	record := staging.data[:recordBytes]
	for taken < strideBytes && !from.done() && err == nil {
		size := 0
		for size < len(record) && !from.done() {
			if len(from.first) == 0 {
				from = outgoing{first: from.rest[0], rest: from.rest[1:]}
			}
			n := copy(record[size:], from.first)
			from.first = from.first[n:]
			size += n
		}
		size, err = s.tls.Write(record[:size])
		taken += size
	}
	return taken, from, err
}

func (o outgoing) done() bool { return len(o.first) == 0 && len(o.rest) == 0 }

// tryWrite encrypts and writes a frame until the socket is full, and returns how many of its bytes that took.
// Records cannot be taken back, so it adds those that the socket had no room for to the queue, which must be
// empty, and returns their size too. Errors are left for the blocking write of the remainder to find.
func (s *secureStream) tryWrite(h *header, parts [][]byte, q *queue) (taken, queued int) {
	left := outgoing{first: h[:], rest: parts}
	var err error
	for !left.done() && queued == 0 && err == nil {
		var n int
		n, left, err = s.encrypt(left)
		taken += n
		records := s.below.take()
		written := tryWrite(s.below.Conn, records.data, nil)
		queued = q.addEncrypted(records.data[written:])
		records.release()
	}
	return taken, queued
}

// Write blocks until the socket has taken all of p.
func (s *secureStream) Write(p []byte) (int, error) { return s.writeAll(outgoing{first: p}) }

// writeAll blocks until the socket has taken all of the bytes.
func (s *secureStream) writeAll(left outgoing) (written int, err error) {
	for !left.done() {
		var n int
		n, left, err = s.encrypt(left)
		if err != nil {
			return written, err
		}
		if err := s.flush(); err != nil {
			return written, err
		}
		written += n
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
