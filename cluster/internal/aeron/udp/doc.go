// Package udp sends and receives Aeron streams, as a stock media driver would.
//
// A [Socket] carries any number of streams. A [Receiver] takes the sessions of one stream id, and hands each to its
// owner as an [Image]. A [Sender] sends one session. Both deal in runs of frames, which package frame describes.
//
// One goroutine reads each socket, and answers what it reads without waking another: an arriving status message
// sends the next window at once. Each stream has its own timer, so a socket with none uses no CPU.
//
// Every method may be called from any goroutine. A Sender's lock comes before its Socket's, which also guards that
// socket's Receivers and Images. Nothing waits for the network under either.
package udp
