package transport

import "sync"

// A queue is made of pooled chunks, so it never copies in order to grow and holds no memory once
// it has drained.
type queue struct{ head, tail *chunk }

type chunk struct {
	next *chunk
	used int
	// encrypted means that the data is TLS records. Such chunks come before all others in a queue.
	encrypted bool
	data      [32<<10 - 64]byte // with the fields above, just within a 32 KiB allocation
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

func (q *queue) empty() bool { return q.head == nil }

// add copies p, less its first skip bytes, and returns how many are still to be skipped.
func (q *queue) add(p []byte, skip int) int {
	if skip >= len(p) {
		return skip - len(p)
	}
	for p = p[skip:]; len(p) > 0; {
		if q.tail == nil || q.tail.used == len(q.tail.data) || q.tail.encrypted {
			q.extend()
		}
		n := copy(q.tail.data[q.tail.used:], p)
		q.tail.used += n
		p = p[n:]
	}
	return 0
}

// addEncrypted copies TLS records to an empty queue, and returns their size.
func (q *queue) addEncrypted(records []byte) int {
	q.add(records, 0)
	for c := q.head; c != nil; c = c.next {
		c.encrypted = true
	}
	return len(records)
}

func (q *queue) extend() {
	fresh := chunks.Get().(*chunk)
	if q.tail == nil {
		q.head = fresh
	} else {
		q.tail.next = fresh
	}
	q.tail = fresh
}

// take empties the queue and returns its first chunk.
func (q *queue) take() *chunk {
	head := q.head
	*q = queue{}
	return head
}

// recycle gives back the chunks from first up to, but not including, stop.
func recycle(first, stop *chunk) {
	for first != stop {
		next := first.next
		first.next = nil
		first.used = 0
		first.encrypted = false
		chunks.Put(first)
		first = next
	}
}
