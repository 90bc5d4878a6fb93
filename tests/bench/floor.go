package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const relayBlock = 256 << 10

// relay is the floor: what the machine allows any three-copy recorder that uses TCP and the page
// cache. It moves bytes with no framing, checksum, index or protocol, and acknowledges a count of
// them once the leader and one follower have written them.
type relay struct {
	*group
	tally
	conn  net.Conn
	acks  *bufio.Reader
	acked int64 // bytes
}

func newRelay(g *group) system { return &relay{group: g} }

// start leaves the work to reset, since a relay lasts for one stream.
func (r *relay) start(context.Context) error { return nil }

func (r *relay) reset(ctx context.Context, size int) error {
	for _, p := range r.members {
		p.kill()
		if err := os.Remove(filepath.Join(r.data, p.name)); err != nil {
			return err
		}
	}
	r.disconnect()
	r.members, r.tally, r.acked = nil, tally{payload: newPayload(size)}, 0
	addresses, err := r.addresses(3)
	if err != nil {
		return err
	}
	for i, address := range addresses {
		name := fmt.Sprint("n", i+1)
		line := []string{r.bench.self, "floor-node", address, filepath.Join(r.data, name)}
		if i == 0 {
			line = append(line, addresses[1:]...)
		}
		if err := r.launch(&member{name: name, address: address, command: line}); err != nil {
			return err
		}
	}
	conn, err := dial(ctx, addresses[0])
	if err != nil {
		return err
	}
	r.conn, r.acks = conn, bufio.NewReader(conn)
	r.onClose(func() { _ = conn.Close() })
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return nil
}

func dial(ctx context.Context, address string) (conn net.Conn, err error) {
	err = poll(ctx, 5*time.Millisecond, func() (err error) {
		conn, err = net.Dial("tcp", address)
		return err
	})
	return conn, err
}

func (r *relay) await(bytes int64) error {
	for r.acked < bytes {
		if err := binary.Read(r.acks, binary.LittleEndian, &r.acked); err != nil {
			return err
		}
	}
	return nil
}

func (r *relay) bytes(messages int64) int64 { return messages * int64(len(r.payload)) }

func (r *relay) record(_ context.Context, count int64) (time.Duration, error) {
	r.sent += count
	block, began := newPayload(relayBlock), time.Now()
	var writing errgroup.Group
	writing.Go(func() (err error) {
		for left := r.bytes(count); left > 0 && err == nil; left -= relayBlock {
			_, err = r.conn.Write(block[:min(left, relayBlock)])
		}
		return err
	})
	err := r.await(r.bytes(r.sent))
	return time.Since(began), errors.Join(err, writing.Wait())
}

func (r *relay) replay(ctx context.Context) (time.Duration, error) {
	block, began := make([]byte, relayBlock), time.Now()
	conn, err := dial(ctx, r.members[0].address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	for left := r.bytes(r.sent); left > 0; {
		n, err := conn.Read(block)
		if err != nil {
			return 0, err
		}
		left -= int64(n)
	}
	return time.Since(began), nil
}

func (r *relay) send() error {
	_, err := r.conn.Write(r.next())
	return err
}

func (r *relay) caller(context.Context) (func() error, error) {
	return func() error { return errors.Join(r.send(), r.await(r.bytes(r.sent))) }, nil
}

// sender takes over the acknowledgements for good.
func (r *relay) sender(_ context.Context, acked func(int64)) (func() error, error) {
	first := r.sent
	go func() {
		for n := int64(0); r.await(r.bytes(first+n+1)) == nil; n++ {
			acked(n)
		}
	}()
	return r.send, nil
}

// floorNode takes an address, a file and the addresses of its followers. It passes on and stores what
// its first connection sends, and sends the file to each later one.
func floorNode(args []string) error {
	if len(args) < 2 {
		return errors.New("floor-node takes ADDRESS FILE [FOLLOWER...]")
	}
	file, err := os.Create(args[1])
	if err != nil {
		return err
	}
	var followers []net.Conn
	for _, address := range args[2:] {
		conn, err := dial(context.Background(), address)
		if err != nil {
			return err
		}
		followers = append(followers, conn)
	}
	listener, err := net.Listen("tcp", args[0])
	if err != nil {
		return err
	}
	upstream, err := listener.Accept()
	if err != nil {
		return err
	}
	go serveFile(listener, file.Name())

	var mu sync.Mutex
	var written, copied, acked int64
	advance := func(counter *int64, to int64) {
		mu.Lock()
		defer mu.Unlock()
		*counter = max(*counter, to)
		safe := written
		if len(followers) > 0 {
			safe = min(written, copied)
		}
		if safe > acked {
			acked = safe
			_ = binary.Write(upstream, binary.LittleEndian, acked) // a failure shows on the next read
		}
	}
	var copies []io.Writer
	for _, conn := range followers {
		copies = append(copies, conn)
		go func() {
			for n := int64(0); binary.Read(conn, binary.LittleEndian, &n) == nil; {
				advance(&copied, n)
			}
		}()
	}
	everywhere, block := io.MultiWriter(append(copies, file)...), make([]byte, relayBlock)
	for total := int64(0); ; {
		n, err := upstream.Read(block)
		if err == nil {
			_, err = everywhere.Write(block[:n])
		}
		if err != nil {
			return err
		}
		total += int64(n)
		advance(&written, total)
	}
}

// serveFile leaves it to the reader to notice a failure, as a short file.
func serveFile(listener net.Listener, path string) {
	for {
		reader, err := listener.Accept()
		if err != nil {
			return
		}
		if file, err := os.Open(path); err == nil {
			_, _ = io.Copy(reader, file)
			_ = file.Close()
		}
		_ = reader.Close()
	}
}
