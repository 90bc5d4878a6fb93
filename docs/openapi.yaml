openapi: 3.0.3
info:
  title: Tapedeck
  version: "1"
  description: |
    Every member serves all of these on its one port, and passes on what only the leader can answer. use/http.md is the
    guide. x-role is the least role that an operation needs on a cluster with credentials. A client certificate serves
    in place of a token. A credential that is limited to some channels finds no others, and cannot operate the cluster:
    see operate/teams.md.

    A request may have only the fields that are named here. Answers may gain fields in later releases. Positions and ids
    are 64-bit integers. Paths under /v1/peer/ are for members alone and are left out.
servers:
  - url: http://127.0.0.1:7101
security: [{}, {token: []}, {tokenAsPassword: []}]

paths:
  /v1/recordings/{id}/messages:
    parameters:
      - name: id
        in: path
        required: true
        description: A recording's id, or a percent-encoded channel name, meaning its active recording, or else its newest.
        schema: {type: string}
      - {name: by_name, in: query, description: Take a number in the path as a channel's name., schema: {type: boolean}}
      - {name: by_id, in: query, description: Take it as an id even if a channel has that name., schema: {type: boolean}}
      - {name: stream, in: query, description: The channel's stream. Needed if several are active., schema: {$ref: "#/components/schemas/Stream"}}
      - {name: format, in: query, schema: {type: string, enum: [lines, length-prefixed, ndjson], default: lines}}
    post:
      operationId: publish
      summary: Append the body's messages, and answer once a majority holds them all
      x-role: write
      parameters:
        - {name: producer, in: query, description: A name. With first it makes a retry safe., schema: {type: string}}
        - name: first
          in: query
          description: The producer's number for the body's first message, counting from 0.
          schema: {$ref: "#/components/schemas/Count"}
      requestBody:
        content:
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "200":
          description: Every message is stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/Published"}}}
        default:
          description: A refusal, or a failure part of the way through.
          headers:
            Tapedeck-Stored:
              description: How many messages from the start of the body are known to be stored.
              schema: {$ref: "#/components/schemas/Count"}
          content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
    get:
      operationId: replay
      summary: Replay messages, and optionally follow the live stream
      x-role: read
      parameters:
        - {name: from, in: query, schema: {$ref: "#/components/schemas/Position"}}
        - {name: span, in: query, description: "With from: the span of the message before it.", schema: {$ref: "#/components/schemas/Count"}}
        - {name: last, in: query, description: "Begin so many messages before the end. Not with from, since or until.", schema: {$ref: "#/components/schemas/Count"}}
        - {name: length, in: query, description: How many messages., schema: {$ref: "#/components/schemas/Count"}}
        - {name: since, in: query, schema: {$ref: "#/components/schemas/Time"}}
        - {name: until, in: query, schema: {$ref: "#/components/schemas/Time"}}
        - {name: follow, in: query, description: Go on until the recording stops., schema: {type: boolean}}
        - {name: all_days, in: query, description: "Take an id for every day of its chain, as a name is.", schema: {type: boolean}}
        - {name: allow_purged, in: query, description: Accept what is left of a time range., schema: {type: boolean}}
        - {name: stale, in: query, description: Accept one member's word if there is no leader., schema: {type: boolean}}
        - {name: end, in: query, description: "In ndjson, end a whole replay with a line that says so.", schema: {type: boolean}}
        - {name: consumer, in: query, description: "Begin at this consumer's cursor, and fail once it is fenced. It commits nothing.", schema: {type: string}}
        - {name: generation, in: query, description: What opening that consumer returned., schema: {$ref: "#/components/schemas/Count"}}
        - {name: spans, in: query, description: "In ndjson, give each message's span.", schema: {type: boolean}}
      responses:
        "200":
          description: The messages. A replay that fails later ends without HTTP's last chunk.
          headers:
            Tapedeck-Recording: {schema: {$ref: "#/components/schemas/Id"}}
            Tapedeck-From: {schema: {$ref: "#/components/schemas/Position"}}
          content:
            text/plain: {schema: {type: string}}
            application/octet-stream: {schema: {type: string, format: binary}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Message"}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings:
    get:
      operationId: list
      summary: List recordings
      x-role: read
      parameters:
        - {name: channel, in: query, schema: {type: string}}
        - {name: contains, in: query, description: Part of the channel's name., schema: {type: string}}
        - {name: stream, in: query, schema: {$ref: "#/components/schemas/Stream"}}
        - {name: after, in: query, description: Only ids above this., schema: {$ref: "#/components/schemas/Count"}}
        - {name: limit, in: query, schema: {type: integer, minimum: 0}}
        - {name: order, in: query, schema: {type: string, enum: [oldest, newest], default: oldest}}
        - {name: named, in: query, description: Only the recording that the channel's name means., schema: {type: boolean}}
        - {name: newest_days, in: query, description: Leave out the days that have rolled., schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/Recordings"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: start
      summary: Start a recording, or get the active one of that channel and stream
      description: >-
        The stream is 1 unless given. The sync level is that of the stream's last recording, or else 0. With aeron,
        which import-aeron sends, it is a recording of Aeron frames with that descriptor, and takes no plain messages.
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [channel]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                channel: {type: string}
                stream: {$ref: "#/components/schemas/Stream"}
                sync_level: {$ref: "#/components/schemas/SyncLevel"}
                segment_size: {$ref: "#/components/schemas/Count"}
                exclusive: {type: boolean, description: Refuse if one is active already.}
                producer: {type: string, description: Claimed as the recording starts.}
                unique: {type: boolean, description: Refuse if any recording has that producer.}
                start: {$ref: "#/components/schemas/Position"}
                aeron: {$ref: "#/components/schemas/Aeron"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: describe
      summary: Describe a recording
      x-role: read
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/position:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: locate
      summary: Find the first message stamped at or after a time
      x-role: read
      parameters:
        - {name: time, in: query, required: true, schema: {$ref: "#/components/schemas/Time"}}
        - {name: all_days, in: query, description: Search every day of the recording's chain., schema: {type: boolean}}
        - {name: allow_purged, in: query, description: Give the start if that message is gone., schema: {type: boolean}}
      responses:
        "200":
          description: Its position, or the end if there is none.
          content:
            application/json:
              schema:
                type: object
                required: [position, final]
                properties:
                  position: {$ref: "#/components/schemas/Position"}
                  final: {type: boolean, description: No message still to come will be stamped before the time.}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/stop:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: stop
      summary: Stop a recording
      x-role: write
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/extend:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: extend
      summary: Reopen a stopped recording
      x-role: write
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/roll:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: roll
      summary: End an active recording and start its successor at the same position
      description: The answer is the successor. A day that has already rolled is a conflict, so no retry rolls twice.
      x-role: write
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/roll/daily:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: rollDaily
      summary: Have the leader roll the recording's chain each day, or end that
      description: Give either at and zone, or off. The answer is the chain's newest day.
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                request: {$ref: "#/components/schemas/Request"}
                at: {type: string, example: "17:00"}
                zone: {type: string, example: America/New_York}
                "off": {type: boolean}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/newest:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: newestDay
      summary: Describe the newest day of the recording's chain
      description: The id may also be a chain's, whose first day retention has removed.
      x-role: read
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/claim:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: claim
      summary: Claim a producer's name, fence its former holder, and learn its next number
      x-role: write
      requestBody: {$ref: "#/components/requestBodies/Named"}
      responses:
        "200":
          description: The claim.
          content:
            application/json:
              schema:
                type: object
                required: [producer, generation, next, as_of]
                properties:
                  producer: {$ref: "#/components/schemas/Count"}
                  generation: {$ref: "#/components/schemas/Count"}
                  next: {$ref: "#/components/schemas/Count"}
                  as_of: {$ref: "#/components/schemas/Cursor"}
                  since: {$ref: "#/components/schemas/Position"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/aeron/extend:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: extendAeron
      summary: Reopen a stopped recording of Aeron frames, as import-aeron does
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [from, aeron]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                from: {type: integer, format: int64, description: "Its stop position in bytes, or one in the padding before that if an import wrote it."}
                aeron: {$ref: "#/components/schemas/Aeron"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/aeron/tail:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: setAeronTail
      summary: Commit the padding after a recording's last Aeron frame, as import-aeron does
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [generation, tail]
              properties:
                generation: {type: integer, format: int64, description: That of the writer's claim.}
                tail:
                  type: object
                  required: [position, byte]
                  properties:
                    position: {$ref: "#/components/schemas/Position"}
                    byte: {$ref: "#/components/schemas/BytePosition"}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/producers/release:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: releaseProducer
      summary: Give up a producer's name, which the recording refuses from then on
      x-role: write
      requestBody: {$ref: "#/components/requestBodies/Named"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/producers/released:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: producerReleased
      summary: Say whether a recording has released a producer's name
      x-role: read
      parameters:
        - {name: name, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [released]
                properties:
                  released: {type: boolean}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/producers/fingerprints:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: releasedFingerprints
      summary: List the fingerprints of a recording's released names, as a replication does
      x-role: read
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                properties:
                  fingerprints:
                    type: string
                    description: The first five bytes of each name's SHA-256, in order, in base64.
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/truncate:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: truncate
      summary: Drop a position and all later ones from a stopped recording
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/At"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/purge:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: purge
      summary: Delete a stopped recording
      description: The role write is enough for one whose channel begins with `tapedeck.snapshot/`.
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/rename:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: rename
      summary: Change a recording's channel
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [channel]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                channel: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/aeron/expose:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: exposeToAeron
      summary: Let Aeron clients list and replay a native recording
      description: >
        The recording's present start becomes their position 0. The leader reads all of it before it answers.
        From then on the recording takes no message over an eighth of the term length.
      x-role: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                request: {$ref: "#/components/schemas/Request"}
                term_length:
                  type: integer
                  description: A power of two from 64 KiB to 1 GiB. The default is 16 MiB, or more if a message needs it
                mtu: {type: integer, description: "A multiple of 32 from 64 to 65,504. The default is 1,408"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/retention:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: previewRetention
      summary: Say which positions these limits would delete at once
      x-role: read
      parameters:
        - {name: max_bytes, in: query, schema: {$ref: "#/components/schemas/Count"}}
        - {name: max_age_ns, in: query, schema: {$ref: "#/components/schemas/Count"}}
      responses:
        "200":
          description: The positions, which may be none.
          content: {application/json: {schema: {$ref: "#/components/schemas/Range"}}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: retain
      summary: Replace a recording's limits of size and age
      x-role: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                request: {$ref: "#/components/schemas/Request"}
                max_bytes: {$ref: "#/components/schemas/Count"}
                max_age_ns: {$ref: "#/components/schemas/Count"}
                local_bytes: {$ref: "#/components/schemas/Count"}
                local_age_ns: {$ref: "#/components/schemas/Count"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/holds/lease:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: lease
      summary: Keep retention from a position on for a time, or without a position end that
      x-role: read
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                name: {type: string, description: The caller's name is added to it.}
                position: {$ref: "#/components/schemas/Position"}
      responses:
        "200":
          description: How long it lasts unless it is set again.
          content: {application/json: {schema: {type: object, properties: {lasts_ns: {$ref: "#/components/schemas/Count"}}}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/holds/set:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: setHold
      summary: Keep everything from a position on, whatever the limits
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name, position]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                name: {type: string}
                position: {$ref: "#/components/schemas/Position"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/holds/release:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: releaseHold
      summary: Release a hold
      x-role: write
      requestBody: {$ref: "#/components/requestBodies/Named"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/verify:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: verify
      summary: Check a stretch of a recording on every member
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [until]
              properties:
                from: {$ref: "#/components/schemas/Position"}
                until: {$ref: "#/components/schemas/Position"}
      responses:
        "200":
          description: The result up to next. Ask again from there until next reaches until.
          content: {application/json: {schema: {$ref: "#/components/schemas/Verified"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/verify:
    post:
      operationId: verifyMany
      summary: Check stretches of many recordings on every member
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [stretches]
              properties:
                stretches:
                  type: array
                  description: From 1 to 1,000 of them.
                  items:
                    type: object
                    required: [recording, until]
                    properties:
                      recording: {$ref: "#/components/schemas/Count"}
                      from: {$ref: "#/components/schemas/Position"}
                      until: {$ref: "#/components/schemas/Position"}
      responses:
        "200":
          description: A result for each of the first so many stretches. Ask again for whatever is left of any.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Verified"}}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/segments:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: segments
      summary: List a recording's segments
      x-role: read
      responses:
        "200":
          description: The segments, oldest first.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Segment"}}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/segments/detach:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: detachSegments
      summary: Move the start up to the segment that holds a position, and keep the files
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/At"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/segments/purge:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: purgeSegments
      summary: Move the start up to the segment that holds a position, and delete the files
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/At"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/segments/delete-detached:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: deleteDetached
      summary: Delete the detached segments
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/segments/attach:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: attachSegments
      summary: Bring back detached or staged segments, all or from a position on
      x-role: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                request: {$ref: "#/components/schemas/Request"}
                position: {$ref: "#/components/schemas/Position"}
      responses:
        "200":
          description: While unfinished is true, nothing has changed yet. Send the same request again.
          content:
            application/json:
              schema:
                type: object
                required: [recording]
                properties:
                  recording: {$ref: "#/components/schemas/Recording"}
                  unfinished: {type: boolean}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/segments/migrate:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: migrateSegments
      summary: Move all of a stopped recording onto the end of this one that it adjoins
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [source]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                source: {$ref: "#/components/schemas/Id"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recordings/{id}/replication/stop:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: stopReplication
      summary: Stop copying into a recording
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200": {$ref: "#/components/responses/Recording"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/aeron/subscriptions:
    get:
      operationId: aeronSubscriptions
      summary: List what Aeron clients have asked to have recorded
      x-role: read
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [id, channel, stream, recordings]
                  properties:
                    id: {type: integer, format: int64}
                    channel: {type: string}
                    stream: {type: integer, format: int32}
                    recordings: {type: array, items: {$ref: "#/components/schemas/Id"}, description: The active ones.}
                    fragile: {type: string, description: Why its channel cannot survive a failover.}
        default: {$ref: "#/components/responses/Failure"}

  /v1/aeron/subscriptions/end:
    post:
      operationId: endAeronSubscription
      summary: End a subscription, and stop its recordings. One that is gone is no error
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [id]
              properties:
                id: {type: integer, format: int64}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/replications:
    get:
      operationId: replications
      summary: List the recordings that are copies from other clusters
      x-role: read
      responses:
        "200": {$ref: "#/components/responses/Recordings"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: replicate
      summary: Begin to copy a recording from another cluster, named there by its id or its channel
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [source]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                source: {type: array, items: {type: string}, description: Addresses of the other cluster.}
                recording: {$ref: "#/components/schemas/Id"}
                channel: {type: string}
                stream: {$ref: "#/components/schemas/Stream"}
                unambiguous: {type: boolean, description: Refuse an id that is also a channel's name there.}
                into: {$ref: "#/components/schemas/Id"}
                new: {type: boolean, description: Do not carry on an earlier copy.}
                until: {$ref: "#/components/schemas/Position"}
                follow: {type: boolean}
                through_stops: {type: boolean}
      responses:
        "200":
          description: The copy, which goes on in the background, and how far it is to get.
          content:
            application/json:
              schema:
                type: object
                required: [recording, until]
                properties:
                  recording: {$ref: "#/components/schemas/Recording"}
                  until: {$ref: "#/components/schemas/Position"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/consumers:
    get:
      operationId: consumers
      summary: List the consumers, running or not
      x-role: read
      parameters:
        - {name: channel, in: query, description: Only this channel's., schema: {type: string}}
      responses:
        "200":
          description: In order of channel, stream and name.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Consumer"}}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/consumers/open:
    post:
      operationId: openConsumer
      summary: Take over a consumer, or make one at the start, and fence whoever had it. A position and span are a cursor that you keep yourself
      x-role: read
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: It names the channel either by name or by the id of one of its recordings.
              required: [name]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                name: {type: string}
                channel: {type: string}
                stream: {$ref: "#/components/schemas/Stream"}
                recording: {$ref: "#/components/schemas/Id"}
                position: {$ref: "#/components/schemas/Position"}
                span: {type: string, description: As in the end record of a replay.}
                after: {type: integer, format: int64, description: Refuse unless the consumer is still in this generation.}
      responses:
        "200": {$ref: "#/components/responses/OpenedConsumer"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/consumers/commit:
    post:
      operationId: commitConsumer
      summary: Move a cursor forward to the first position that is not done. Without a position, only check the generation. It is safe to repeat
      x-role: read
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Commit"}
      responses:
        "200": {$ref: "#/components/responses/OpenedConsumer"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/consumers/commits:
    post:
      operationId: commitConsumers
      summary: Make up to 256 commits at once. Each has its own result. After a failure, send all again
      x-role: read
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [commits]
              properties:
                commits: {type: array, items: {$ref: "#/components/schemas/Commit"}}
      responses:
        "200":
          description: For each commit in order, its consumer or why it was refused.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties:
                    consumer: {$ref: "#/components/schemas/OpenedConsumer"}
                    error:
                      type: object
                      required: [code, message]
                      properties:
                        code: {type: string}
                        message: {type: string}
                        position: {$ref: "#/components/schemas/Position"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/consumers/set:
    post:
      operationId: setConsumer
      summary: Move a cursor to a position or a time, or make a consumer there. Another credential's consumer needs the role write, and one that is held needs admin
      x-role: read
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: It names the channel either by name or by the id of one of its recordings.
              required: [name]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                name: {type: string}
                channel: {type: string}
                stream: {$ref: "#/components/schemas/Stream"}
                recording: {$ref: "#/components/schemas/Id"}
                position: {$ref: "#/components/schemas/Position"}
                span: {type: string, description: As in the end record of a replay.}
                since: {$ref: "#/components/schemas/Time"}
      responses:
        "200": {$ref: "#/components/responses/Consumer"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/consumers/delete:
    post:
      operationId: deleteConsumer
      summary: Remove a consumer. It needs the same rights as setting it
      x-role: read
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: It names the channel either by name or by the id of one of its recordings.
              required: [name]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                name: {type: string}
                channel: {type: string}
                stream: {$ref: "#/components/schemas/Stream"}
                recording: {$ref: "#/components/schemas/Id"}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/consumers/hold:
    post:
      operationId: holdConsumer
      summary: Have retention wait for a consumer
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: It names the channel either by name or by the id of one of its recordings.
              required: [name]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                name: {type: string}
                channel: {type: string}
                stream: {$ref: "#/components/schemas/Stream"}
                recording: {$ref: "#/components/schemas/Id"}
                release: {type: boolean, description: End that instead.}
      responses:
        "200": {$ref: "#/components/responses/Consumer"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/events:
    get:
      operationId: events
      summary: Wait for changes to recordings
      x-role: read
      parameters:
        - {name: after, in: query, description: The last one seen., schema: {$ref: "#/components/schemas/Count"}}
        - {name: wait, in: query, schema: {type: string, default: 10s}}
        - {name: progress, in: query, description: Add each active recording's end., schema: {type: boolean}}
      responses:
        "200":
          description: The later events, or none if after was not given. Give last as the next request's after.
          content:
            application/json:
              schema:
                type: object
                required: [events, last]
                properties:
                  events: {type: array, items: {$ref: "#/components/schemas/Event"}}
                  last: {$ref: "#/components/schemas/Count"}
                  progress: {type: array, items: {$ref: "#/components/schemas/Event"}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/channels:
    get:
      operationId: channels
      summary: List channels, with their days, rates and producers
      description: Snapshots are left out. A channel that rolls between two pages may come twice, but none is missed.
      x-role: read
      parameters:
        - {name: search, in: query, description: "Part of the name, in either case.", schema: {type: string}}
        - name: order
          in: query
          description: >-
            Oldest goes by the id of each channel's newest recording. Busiest has no pages, and gives the blocked
            channels, the active ones by their rates, and then the stopped ones, newest first.
          schema: {type: string, enum: [oldest, busiest], default: oldest}
        - {name: after, in: query, description: From the page before., schema: {$ref: "#/components/schemas/Count"}}
        - {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 1000}}
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [channels, more]
                properties:
                  channels: {type: array, items: {$ref: "#/components/schemas/Channel"}}
                  more: {type: boolean, description: The limit has left some out.}
                  after: {$ref: "#/components/schemas/Id"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/channels/preview:
    get:
      operationId: preview
      summary: Get the first 1,024 bytes of each of the newest messages
      description: Give either a channel, which means all of its days, or a recording.
      x-role: read
      parameters:
        - {name: channel, in: query, schema: {type: string}}
        - {name: stream, in: query, schema: {$ref: "#/components/schemas/Stream"}}
        - {name: recording, in: query, schema: {$ref: "#/components/schemas/Id"}}
        - {name: last, in: query, schema: {type: integer, minimum: 0, maximum: 100, default: 20}}
      responses:
        "200":
          description: The messages, oldest first.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [position, time, producer, size, head_base64]
                  properties:
                    position: {$ref: "#/components/schemas/Position"}
                    time: {$ref: "#/components/schemas/Time"}
                    producer: {type: string}
                    size: {type: integer, description: Of the whole message.}
                    head_base64: {type: string}
        default: {$ref: "#/components/responses/Failure"}

  /v1/producers:
    get:
      operationId: producers
      summary: List the connected producers
      x-role: read
      responses:
        "200":
          description: The producers.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Producer"}}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/replays:
    get:
      operationId: replays
      summary: List the running replays
      x-role: read
      responses:
        "200": {$ref: "#/components/responses/Replays"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/replays/stop:
    post:
      operationId: stopReplays
      summary: Stop one replay, those of a recording, or all, and list them
      x-role: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                id: {type: string}
                recording: {$ref: "#/components/schemas/Id"}
                all: {type: boolean}
      responses:
        "200": {$ref: "#/components/responses/Replays"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/subscriptions/send:
    post:
      operationId: send
      summary: Start a replay to a subscription, which a Go client receives
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [subscription, query]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                subscription: {type: string}
                query: {$ref: "#/components/schemas/ReplayQuery"}
                bound: {$ref: "#/components/schemas/Position"}
      responses:
        "200":
          description: The replay.
          content: {application/json: {schema: {$ref: "#/components/schemas/Replay"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/subscriptions/take:
    post:
      operationId: take
      summary: Become the receiver of a subscription's next replay
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [subscription]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                subscription: {type: string}
      responses:
        "200":
          description: What to replay, or no range if none came within a second.
          content:
            application/json:
              schema:
                type: object
                properties:
                  range: {$ref: "#/components/schemas/ReplayRange"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/subscriptions/bound:
    post:
      operationId: raiseBound
      summary: Let a replay to a subscription go on up to a position
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [id, position]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                id: {type: string}
                position: {$ref: "#/components/schemas/Position"}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/subscriptions/finish:
    post:
      operationId: finish
      summary: End a replay to a subscription
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [id]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                id: {type: string}
                taken: {$ref: "#/components/schemas/Count"}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/status:
    get:
      operationId: status
      summary: Ask every member for its state
      description: A member that has been removed, and has yet to exit, answers 503. Ask another.
      x-role: read
      responses:
        "200":
          description: The status, whatever the health.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/hello:
    get:
      operationId: hello
      summary: Learn what this member knows of its cluster, without its asking anyone
      x-role: read
      parameters:
        - {name: after, in: query, description: Wait for a later term., schema: {$ref: "#/components/schemas/Count"}}
      responses:
        "200":
          description: Its view.
          content:
            application/json:
              schema:
                type: object
                required: [cluster_id, member, term, members]
                properties:
                  cluster_id: {type: string}
                  member: {type: string}
                  term: {$ref: "#/components/schemas/Count"}
                  leader: {type: string}
                  max_format: {type: integer, description: The newest cluster format that it agrees to.}
                  process: {type: string, description: Random for each start.}
                  site:
                    type: object
                    description: Absent until the member has started. Of two primaries in a family, the higher generation counts.
                    properties:
                      family: {type: string, description: The same in all clusters that hold one history.}
                      generation: {$ref: "#/components/schemas/Count"}
                      role: {$ref: "#/components/schemas/SiteRole"}
                  members: {type: array, items: {$ref: "#/components/schemas/Seat"}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/leader/successor:
    get:
      operationId: successor
      summary: Name the member that is best placed to lead next
      x-role: admin
      responses:
        "200": {$ref: "#/components/responses/Name"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/leader/transfer:
    post:
      operationId: transfer
      summary: Hand leadership to a member, or to the best placed one
      x-role: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                request: {$ref: "#/components/schemas/Request"}
                name: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Name"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/leader/prefer:
    get:
      operationId: preferred
      summary: Say which member should lead
      x-role: read
      responses:
        "200": {$ref: "#/components/responses/Preference"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: prefer
      summary: Keep leadership on a member whenever it is well. It needs cluster format 2
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/Named"}
      responses:
        "200": {$ref: "#/components/responses/Preference"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/leader/prefer/clear:
    post:
      operationId: clearPreference
      summary: Prefer no member, and leave leadership where it is
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200": {$ref: "#/components/responses/Preference"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/backup:
    post:
      operationId: backup
      summary: Return once all that was committed before the call is in the cold store, under a manifest
      description: >-
        Without in_turns, status 200 means that the backup is whole. It is 503 after 30 seconds without progress,
        or if the leader changes, and 409 without a cold store. It is safe to repeat.
      x-role: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                in_turns: {type: boolean, description: "Answer within a second, with pending unless it is finished."}
                ticket: {$ref: "#/components/schemas/BackupTicket"}
      responses:
        "200":
          description: The newest backup.
          content:
            application/json:
              schema:
                type: object
                required: [store]
                properties:
                  store: {type: string}
                  manifest: {type: string, description: The backup's key in the store.}
                  covers: {type: string, format: date-time, description: All that was committed before then is in it.}
                  pending:
                    type: object
                    description: The backup that was asked for is not finished. Ask again with the ticket.
                    required: [ticket, uploaded, total]
                    properties:
                      ticket: {$ref: "#/components/schemas/BackupTicket"}
                      uploaded: {type: integer, description: In messages.}
                      total: {type: integer}
                      stalled_ns: {type: integer, description: For how long it has got no further.}
                      failure: {type: string}
        default: {$ref: "#/components/responses/Failure"}

  /v1/backup/forget:
    post:
      operationId: forgetColdStore
      summary: Go on as if nothing had been uploaded. It is refused while any message is only in the cold store
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200":
          description: The store is forgotten. Members that have one upload everything to it again.
          content:
            application/json:
              schema: {type: object}
        default: {$ref: "#/components/responses/Failure"}

  /v1/standby:
    get:
      operationId: site
      summary: Learn the cluster's role, and its standbys or its lag behind its source
      x-role: read
      responses:
        "200": {$ref: "#/components/responses/Site"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/standby/start:
    post:
      operationId: startStandby
      summary: Make this cluster follow all of another
      description: >-
        It must be empty, or share the source's history. On a standby it changes the source's addresses or the delay.
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [source]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                source: {type: array, items: {type: string}, description: "Any members of the source, as HOST:PORT."}
                delay_ns: {type: integer, minimum: 0, description: "How long purges and truncations wait. Without it, as before or else an hour."}
      responses:
        "200": {$ref: "#/components/responses/Site"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/standby/promote:
    post:
      operationId: promote
      summary: Make this standby the primary
      description: >-
        Without force it fences the source, loses nothing, and makes the source its standby. A primary answers 409.
      x-role: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                request: {$ref: "#/components/schemas/Request"}
                force: {type: boolean, description: "Take over with what it has, and note a possible loss. A fenced cluster may too."}
      responses:
        "200": {$ref: "#/components/responses/Promotion"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/standby/stop:
    post:
      operationId: stopStandby
      summary: Make this standby a cluster of its own, and leave the source alone
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200": {$ref: "#/components/responses/Promotion"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/standby/catch-up:
    post:
      operationId: catchUpStandby
      summary: Follow the source's delayed purges and truncations now
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200": {$ref: "#/components/responses/Site"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/standby/forget:
    post:
      operationId: forgetStandby
      summary: Stop waiting for a standby, or trying to tell a former source
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [cluster_id]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                cluster_id: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Site"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/standby/standing:
    get:
      operationId: siteStanding
      summary: For another site's leader, which asks where this cluster stands
      x-role: admin
      responses:
        "200": {$ref: "#/components/responses/Standing"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/standby/lease:
    post:
      operationId: leaseToStandby
      summary: For a standby's leader, which has retention wait for it
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [standby]
              properties:
                standby: {$ref: "#/components/schemas/Partner"}
                copied:
                  type: array
                  items:
                    type: object
                    required: [recording, at]
                    properties:
                      recording: {$ref: "#/components/schemas/Id"}
                      at: {$ref: "#/components/schemas/Position"}
      responses:
        "200":
          description: How long the lease lasts.
          content: {application/json: {schema: {type: object, required: [lasts_ns], properties: {lasts_ns: {type: integer}}}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/standby/yield:
    post:
      operationId: yield
      summary: For the leader of a site that is taking over, or has, which tells this cluster to take no more writes
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [to, family, generation, stage]
              properties:
                to: {$ref: "#/components/schemas/Partner"}
                family: {type: string}
                generation: {type: integer}
                stage: {type: string, enum: [switching, switched, forced]}
                delay_ns: {type: integer}
      responses:
        "200": {$ref: "#/components/responses/Standing"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/members/remove:
    post:
      operationId: removeMember
      summary: Begin to remove a member
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/Named"}
      responses:
        "200": {$ref: "#/components/responses/Leaving"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/members/replace:
    post:
      operationId: replaceMember
      summary: Begin to give a member's seat to one that has joined
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name, with]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                name: {type: string}
                with: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Leaving"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/recover/accept-loss:
    post:
      operationId: acceptLoss
      summary: Let every blocked recording go on, acknowledge the losses that were found, and list those recordings
      x-role: admin
      requestBody: {$ref: "#/components/requestBodies/Once"}
      responses:
        "200": {$ref: "#/components/responses/Recordings"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/certificates/revoke:
    post:
      operationId: revoke
      summary: Refuse a certificate and its renewals on every member, and end its streams
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [certificate]
              properties:
                request: {$ref: "#/components/schemas/Request"}
                certificate: {type: string, description: In PEM.}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/streams/publish:
    get:
      operationId: publishStream
      summary: Upgrade to the Go client's protocol for publishing
      x-role: write
      responses:
        "101": {$ref: "#/components/responses/Upgraded"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/streams/replay:
    get:
      operationId: replayStream
      summary: Upgrade to the Go client's protocol for replaying
      x-role: read
      responses:
        "101": {$ref: "#/components/responses/Upgraded"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/streams/standby:
    get:
      operationId: standbyStream
      summary: Upgrade to the protocol by which a standby copies the cluster
      x-role: admin
      responses:
        "101": {$ref: "#/components/responses/Upgraded"}
        default: {$ref: "#/components/responses/Failure"}

  /:
    get:
      operationId: page
      summary: Get the status page
      x-role: read
      responses:
        "200":
          description: The page.
          content: {text/html: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Failure"}

  /healthz:
    get:
      operationId: alive
      summary: Check that the member runs and that its disk has not hung
      x-role: anyone
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Failure"}

  /readyz:
    get:
      operationId: ready
      summary: Check that the member has a leader, and is live and trusted
      x-role: anyone
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Failure"}

  /metrics:
    get:
      operationId: metrics
      summary: Get metrics for Prometheus
      x-role: read
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Failure"}

  /debug/pprof/:
    get:
      operationId: profiles
      summary: List Go's profiles, which lie below this path
      x-role: admin
      responses:
        "200":
          description: The list.
          content: {text/html: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Failure"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}
    tokenAsPassword: {type: http, scheme: basic, description: For browsers. The user name is ignored.}

  parameters:
    Id: {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/Id"}}

  requestBodies:
    Once:
      content:
        application/json:
          schema:
            type: object
            properties:
              request: {$ref: "#/components/schemas/Request"}
    At:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [position]
            properties:
              request: {$ref: "#/components/schemas/Request"}
              position: {$ref: "#/components/schemas/Position"}
    Named:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [name]
            properties:
              request: {$ref: "#/components/schemas/Request"}
              name: {type: string}

  responses:
    Failure:
      description: A refusal, which changed nothing, unless its code is outcome_unknown.
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
    Recording:
      description: The recording as it now is.
      content: {application/json: {schema: {$ref: "#/components/schemas/Recording"}}}
    Recordings:
      description: Recordings.
      content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Recording"}}}}
    Replays:
      description: Replays.
      content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Replay"}}}}
    Name:
      description: A member's name.
      content: {application/json: {schema: {type: object, required: [name], properties: {name: {type: string}}}}}
    Preference:
      description: The preference as it now is. Leadership may have yet to move.
      content: {application/json: {schema: {$ref: "#/components/schemas/Preference"}}}
    Consumer:
      description: The consumer after the change.
      content: {application/json: {schema: {$ref: "#/components/schemas/Consumer"}}}
    OpenedConsumer:
      description: The consumer's cursor, and the generation with which to read and commit.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/OpenedConsumer"}
    Leaving:
      description: The member that is leaving. The change has begun, and is over when the status has changing false.
      content: {application/json: {schema: {$ref: "#/components/schemas/Seat"}}}
    Site:
      description: The cluster's part as it now is.
      content: {application/json: {schema: {$ref: "#/components/schemas/Site"}}}
    Standing:
      description: The cluster's place among its sites.
      content:
        application/json:
          schema:
            type: object
            properties:
              family: {type: string}
              generation: {type: integer}
              role: {$ref: "#/components/schemas/SiteRole"}
              partner: {$ref: "#/components/schemas/Partner"}
              promoted:
                type: object
                description: How it came to be the primary. Times are in Unix nanoseconds.
                properties:
                  request: {type: string}
                  asked: {type: integer, format: int64}
                  former: {type: string}
                  shared_until: {type: integer, format: int64}
                  span: {type: integer, format: int64}
                  forced: {type: boolean}
                  delayed: {$ref: "#/components/schemas/Count"}
                  lag: {$ref: "#/components/schemas/Count"}
    Promotion:
      description: The cluster takes writes.
      content: {application/json: {schema: {$ref: "#/components/schemas/Promotion"}}}
    Done:
      description: Done.
      content: {application/json: {schema: {type: object}}}
    Text:
      description: Plain text.
      content: {text/plain: {schema: {type: string}}}
    Upgraded:
      description: The connection now carries the Go client's binary frames.

  schemas:
    Id: {type: integer, format: int64, minimum: 1, description: A recording's id.}
    Position: {type: integer, format: int64, minimum: 0, description: A message's number in its recording.}
    BytePosition: {type: integer, format: int64, minimum: 0, description: An offset in an Aeron stream.}
    Count: {type: integer, format: int64, minimum: 0}
    Stream: {type: integer, format: int32}
    Time: {type: string, format: date-time}
    SyncLevel: {type: integer, enum: [0, 1, 2], description: "Page cache, fdatasync or fsync."}
    Request: {type: string, description: Any unique text. A change that is repeated with it takes effect once.}
    Span: {type: string, description: "A span's id, in digits."}
    Range:
      type: object
      required: [first, end]
      properties:
        first: {$ref: "#/components/schemas/Position"}
        end: {$ref: "#/components/schemas/Position"}
    Failure:
      type: object
      required: [error]
      properties:
        error:
          type: object
          required: [code, message]
          properties:
            code: {type: string, description: One of those in use/http.md. Later releases may add more.}
            message: {type: string}
            position: {$ref: "#/components/schemas/Position"}
            reason: {type: string, description: For members. It carries no promise.}
    Message:
      type: object
      description: >-
        One line of ndjson. A message has position, time and producer, with data if the payload is UTF-8 and otherwise
        data_base64. The last line may instead have only end, or only error.
      properties:
        end:
          type: object
          description: The replay is whole. A later one carries on from here.
          required: [recording, position]
          properties:
            recording: {$ref: "#/components/schemas/Id"}
            position: {$ref: "#/components/schemas/Position"}
            span: {$ref: "#/components/schemas/Span"}
        error: {type: object, description: As in Failure.}
        recording: {$ref: "#/components/schemas/Id"}
        span: {$ref: "#/components/schemas/Span"}
        position: {$ref: "#/components/schemas/Position"}
        time: {$ref: "#/components/schemas/Time"}
        producer: {type: string}
        data: {type: string}
        data_base64: {type: string, format: byte}
    Published:
      type: object
      required: [recording, count, duplicates, positions]
      properties:
        recording: {$ref: "#/components/schemas/Id"}
        count: {type: integer, format: int64, description: The messages in the body.}
        duplicates: {type: integer, format: int64, description: How many of the first of them were stored already.}
        positions:
          type: array
          description: Where the messages lie, in order. Duplicates too old to be remembered are missing at the front.
          items:
            type: object
            required: [first, count]
            properties:
              first: {$ref: "#/components/schemas/Position"}
              count: {$ref: "#/components/schemas/Count"}
        next: {type: integer, format: int64, description: The number of a named producer's next new message.}
    Recording:
      type: object
      required: [id, channel, stream, state, start, end, sync_level, segment_size, bytes, created, detached_from]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        channel: {type: string}
        stream: {$ref: "#/components/schemas/Stream"}
        state: {type: string, enum: [active, stopped, blocked]}
        start: {$ref: "#/components/schemas/Position"}
        end: {$ref: "#/components/schemas/Position"}
        sync_level: {$ref: "#/components/schemas/SyncLevel"}
        segment_size: {$ref: "#/components/schemas/Count"}
        bytes: {$ref: "#/components/schemas/Count"}
        created: {$ref: "#/components/schemas/Time"}
        stopped: {$ref: "#/components/schemas/Time"}
        producer_names: {type: array, items: {type: string}}
        released_names: {type: integer, description: How many more producer names it has released.}
        blocked: {type: string, description: "Why it is blocked, and what to do."}
        possible_losses:
          type: array
          items:
            type: object
            required: [position, accepted]
            properties:
              position: {$ref: "#/components/schemas/Position"}
              accepted: {$ref: "#/components/schemas/Time"}
              count: {type: integer, format: int64, description: For a loss that a member found. At least so many were lost.}
              set_aside_on: {type: string, description: That member.}
              unacknowledged: {type: boolean}
              cause: {type: string, description: Why the recording stopped short of what its Aeron publisher sent.}
        detached: {type: array, items: {$ref: "#/components/schemas/Range"}}
        leases:
          type: array
          items:
            type: object
            required: [name, position, lapses]
            properties:
              name: {type: string}
              position: {$ref: "#/components/schemas/Position"}
              lapses: {$ref: "#/components/schemas/Time"}
        local_from: {$ref: "#/components/schemas/Position"}
        cold_bytes: {$ref: "#/components/schemas/Count"}
        detached_from: {$ref: "#/components/schemas/Position"}
        retention:
          type: object
          properties:
            max_bytes: {$ref: "#/components/schemas/Count"}
            max_age_ns: {$ref: "#/components/schemas/Count"}
            local_bytes: {$ref: "#/components/schemas/Count"}
            local_age_ns: {$ref: "#/components/schemas/Count"}
        holds: {type: object, additionalProperties: {$ref: "#/components/schemas/Position"}}
        replication: {$ref: "#/components/schemas/Replication"}
        aeron: {$ref: "#/components/schemas/Aeron"}
        chain: {type: integer, format: int64, description: The id of the first of the days that rolls have joined.}
        previous: {type: integer, format: int64, description: "The day before, unless that was purged."}
        next: {type: integer, format: int64, description: The day into which it has rolled.}
        day: {type: integer, description: "Its number in the chain, from 1."}
        daily: {$ref: "#/components/schemas/Daily"}
    Aeron:
      type: object
      description: A recording as Aeron clients see it.
      required: [channel, original_channel, session, term_length, mtu, initial_term_id, segment_length, detached_from,
        start, end, floor, floor_position]
      properties:
        channel: {type: string, description: The original channel without what concerns only a publisher.}
        original_channel: {type: string}
        session: {type: integer, format: int32, description: The newest publisher's.}
        source: {type: string, description: That publisher's address.}
        term_length: {type: integer, format: int32}
        mtu: {type: integer, format: int32}
        initial_term_id: {type: integer, format: int32}
        segment_length: {type: integer, format: int32}
        began: {type: string, format: date-time, description: The start time in an imported descriptor.}
        ended: {type: string, format: date-time, description: The stop time in an imported descriptor.}
        detached_from: {$ref: "#/components/schemas/BytePosition"}
        start: {$ref: "#/components/schemas/BytePosition"}
        end:
          type: integer
          format: int64
          description: >-
            The recording position, or the stop position. It is -1 if the last message cannot be read, and in a
            listing if it would take a scan.
        floor: {type: integer, format: int64, description: Where the message before floor_position ended.}
        floor_position: {type: integer, format: int64, description: The first message that has byte positions.}
        received: {type: boolean, description: The newest publisher came through a subscription.}
        native: {type: boolean, description: A native client was the last to extend it.}
        exposed: {type: boolean, description: It is a native recording.}
        subscription: {type: integer, format: int64, description: The one that receives it now.}
        fragile: {type: string, description: Why its channel cannot survive a failover.}
    Segment:
      type: object
      required: [first, end, bytes]
      properties:
        first: {$ref: "#/components/schemas/Position"}
        end: {$ref: "#/components/schemas/Position"}
        bytes: {$ref: "#/components/schemas/Count"}
        cold: {type: boolean, description: Only the cold store has it.}
    Seat:
      type: object
      required: [id, address, voter]
      properties:
        id: {type: string}
        address: {type: string}
        voter: {type: boolean}
    Verified:
      type: object
      required: [next, bytes]
      properties:
        next: {$ref: "#/components/schemas/Position"}
        bytes: {$ref: "#/components/schemas/Count"}
        repaired: {type: array, items: {type: string}}
        problems: {type: array, items: {type: string}}
        purged: {type: boolean, description: The whole recording is gone. Only /v1/verify answers so.}
    Status:
      type: object
      required: [cluster_id, health, leader, epoch, can_lose, members, recordings, changing, problems]
      properties:
        cluster_id: {type: string}
        health: {type: string, enum: [healthy, degraded, unavailable]}
        leader: {type: string, description: Empty if there is none.}
        epoch: {$ref: "#/components/schemas/Count"}
        epoch_opened: {$ref: "#/components/schemas/Time"}
        preferred_leader: {$ref: "#/components/schemas/Preference"}
        format: {type: integer, description: The cluster's format version.}
        lost_entries_on:
          type: array
          items: {type: string}
          description: Members that have committed catalog changes which the cluster has gone on without, until that is acknowledged.
        can_lose: {type: integer, description: How many more voters may fail before appends stop.}
        members: {type: array, items: {$ref: "#/components/schemas/Member"}}
        recordings:
          type: array
          description: >-
            The active ones, those with a problem, and the stopped ones that no day follows. Of more than 1,000
            such stopped ones it has the newest 100.
          items: {$ref: "#/components/schemas/Recording"}
        unlisted_recordings: {type: integer, description: How many recordings are left out.}
        pacing:
          type: object
          description: Present while the leader slows its busiest producers, so that a member can catch up.
          required: [for, bytes_per_s]
          properties:
            for: {type: string, description: That member's name.}
            bytes_per_s: {$ref: "#/components/schemas/Count"}
        backup:
          type: object
          description: Present if the cluster has a cold store.
          required: [store, age_s]
          properties:
            store: {type: string}
            manifest: {type: string, description: The newest backup's key in the store.}
            covers: {type: string, format: date-time, description: All that was committed before then is backed up.}
            age_s: {type: number, description: "The time since then, or else since the cluster began to use the store."}
            failure: {type: string, description: Why the last try has failed.}
            locked_objects: {type: integer, description: How many are due for deletion and protected by a lock.}
        site: {$ref: "#/components/schemas/Site"}
        changing: {type: boolean, description: A membership change is under way.}
        problems: {type: array, items: {type: string}}
        next: {type: string, description: The command most likely to help.}
    SiteRole: {type: string, enum: [primary, standby, fenced], description: Only a primary takes writes.}
    Partner:
      type: object
      required: [cluster_id, addresses]
      properties:
        cluster_id: {type: string}
        addresses: {type: array, items: {type: string}}
    Site:
      type: object
      description: See operate/standby.md. A status has it if the cluster is or has a standby, or was fenced or promoted.
      required: [cluster_id, role, generation]
      properties:
        cluster_id: {type: string}
        role: {$ref: "#/components/schemas/SiteRole"}
        generation: {type: integer, description: Each promotion raises it.}
        source: {$ref: "#/components/schemas/Partner"}
        switching: {type: boolean, description: A planned switch is under way.}
        problem: {type: string, description: "Why a standby cannot go on, or why former_source has not been told."}
        state: {type: string, enum: [copying, live, held_up, source_gone]}
        lag: {type: integer, description: The messages that a standby lacked when it last heard from its source.}
        lag_seconds: {type: number, description: How long ago the source had no more than the standby has now.}
        member: {type: string, description: The source's member that it reads from.}
        delay_seconds: {type: number}
        delayed:
          type: array
          description: Up to 100 of the source's changes that it has yet to follow.
          items:
            type: object
            required: [recording, channel, kind, position]
            properties:
              recording: {$ref: "#/components/schemas/Id"}
              channel: {type: string}
              kind: {type: string, enum: [purge, purge_segments, overtaken, truncation]}
              position: {$ref: "#/components/schemas/Position"}
              due: {$ref: "#/components/schemas/Time"}
        delayed_count: {type: integer}
        set_aside:
          type: array
          description: Messages that this cluster had and its source did not. It has the newest 256 stretches.
          items:
            type: object
            required: [recording, channel, first, end, folder, time]
            properties:
              recording: {$ref: "#/components/schemas/Id"}
              channel: {type: string}
              first: {$ref: "#/components/schemas/Position"}
              end: {$ref: "#/components/schemas/Position"}
              folder: {type: string, description: Within the data directory of each member that held them.}
              time: {$ref: "#/components/schemas/Time"}
        set_aside_count: {type: integer}
        standbys:
          type: array
          items:
            type: object
            required: [cluster_id, addresses, heard, lapses]
            properties:
              cluster_id: {type: string}
              addresses: {type: array, items: {type: string}}
              heard: {$ref: "#/components/schemas/Time"}
              lapses: {type: string, format: date-time, description: Retention waits for it until then.}
              silent: {type: boolean, description: It has not been heard from for 90 seconds.}
        former_source: {$ref: "#/components/schemas/Partner"}
    Promotion:
      type: object
      required: [generation, forced, ends, delayed]
      properties:
        generation: {type: integer}
        forced: {type: boolean, description: Acknowledged messages may have been lost after the end of any recording.}
        ends:
          type: array
          description: Where each recording that was active ended.
          items:
            type: object
            required: [recording, channel, stream, end]
            properties:
              recording: {$ref: "#/components/schemas/Id"}
              channel: {type: string}
              stream: {$ref: "#/components/schemas/Stream"}
              end: {$ref: "#/components/schemas/Position"}
        lag: {type: integer, description: What a forced standby lacked when it last heard from its source. The loss may be more.}
        delayed: {type: integer, description: "The changes that were still delayed. A planned switch follows them, and a forced one does not."}
    Commit:
      type: object
      required: [name, generation]
      properties:
        name: {type: string}
        generation: {$ref: "#/components/schemas/Count"}
        position: {$ref: "#/components/schemas/Position"}
        span: {type: string, description: As in the end record of a replay.}
        close: {type: boolean, description: List the consumer as idle from now on.}
    OpenedConsumer:
      type: object
      required: [name, generation, channel, stream, chain, position]
      properties:
        name: {type: string}
        generation: {$ref: "#/components/schemas/Count"}
        channel: {type: string}
        stream: {$ref: "#/components/schemas/Stream"}
        chain: {$ref: "#/components/schemas/Id"}
        position: {$ref: "#/components/schemas/Position"}
        span: {type: string}
        reopen_at:
          type: integer
          format: int64
          description: The end of its recording, if the channel goes on in a new one. Commit it, and open again.
    BackupTicket:
      type: object
      required: [epoch, number]
      properties:
        epoch: {type: integer}
        number: {type: integer}
    Preference:
      type: object
      required: [name]
      properties:
        name: {type: string, description: Empty if no member is preferred as leader.}
        wait_s: {type: number, description: How long that member must be well before it takes over. Absent while it leads.}
    Member:
      type: object
      required: [name, id, address, role, state]
      properties:
        name: {type: string}
        id: {type: string}
        address: {type: string}
        role: {type: string, enum: [leader, follower, learner]}
        state: {type: string, enum: [live, replaying, slow, suspect, down]}
        lag: {$ref: "#/components/schemas/Count"}
        source: {type: string, description: The peer that it replays from.}
        catch_up:
          type: object
          required: [percent, bytes_per_s, seconds_left]
          properties:
            percent: {type: number}
            bytes_per_s: {$ref: "#/components/schemas/Count"}
            growth_bytes_per_s: {$ref: "#/components/schemas/Count"}
            seconds_left: {type: number, description: Counts what producers add meanwhile. At most a year.}
            not_gaining: {type: boolean, description: The member takes in no more than producers add. seconds_left is then a year.}
        answer_ms: {type: number}
        disk_free_bytes: {$ref: "#/components/schemas/Count"}
        disk_total_bytes: {$ref: "#/components/schemas/Count"}
        catch_up_sent_bytes: {$ref: "#/components/schemas/Count"}
        version: {type: string}
        max_format: {type: integer}
        aeron: {type: string, description: "The UDP address at which it serves Aeron Archive clients, if it does."}
        clock_skew_ms: {type: number, description: How far its clock is ahead of the time that the voters agree on.}
    Replication:
      type: object
      required: [state, source, source_cluster_id, source_recording, follow, live]
      properties:
        state: {type: string}
        source: {type: array, items: {type: string}}
        source_cluster_id: {type: string}
        source_recording: {$ref: "#/components/schemas/Id"}
        follow: {type: boolean}
        until: {$ref: "#/components/schemas/Position"}
        live: {type: boolean}
        lag: {$ref: "#/components/schemas/Count"}
        problem: {type: string}
    Event:
      type: object
      required: [kind, time, recording, channel, stream, position]
      properties:
        number: {$ref: "#/components/schemas/Count"}
        kind: {type: string}
        time: {$ref: "#/components/schemas/Time"}
        recording: {type: integer, format: int64, minimum: 0, description: "A recording's id, or 0 for an event of the cluster."}
        channel: {type: string}
        stream: {$ref: "#/components/schemas/Stream"}
        position: {$ref: "#/components/schemas/Position"}
        detail: {type: string}
    Daily:
      type: object
      description: When the leader rolls a channel each day.
      required: [at, zone]
      properties:
        at: {type: string, description: "A time of day, such as 17:00."}
        zone: {type: string, description: "A name such as America/New_York."}
        due: {$ref: "#/components/schemas/Time"}
    Channel:
      type: object
      description: A name and stream. Its positions and bytes cover all the days that are left.
      required: [name, stream, state, recording, days, since, start, end, bytes, messages_per_s, producers]
      properties:
        name: {type: string}
        stream: {$ref: "#/components/schemas/Stream"}
        state: {type: string, enum: [active, stopped, blocked]}
        recording: {$ref: "#/components/schemas/Id"}
        days: {type: integer}
        since: {$ref: "#/components/schemas/Time"}
        start: {$ref: "#/components/schemas/Position"}
        end: {$ref: "#/components/schemas/Position"}
        bytes: {type: integer, description: "With what is only in the cold store, before compression."}
        messages_per_s: {type: number, description: Over the last five seconds or so.}
        producers: {type: integer, description: How many are connected.}
        producer_names: {type: array, description: The first ten of those., items: {type: string}}
        daily: {$ref: "#/components/schemas/Daily"}
    Consumer:
      type: object
      required: [name, channel, stream, state, recording, position, lag, age_seconds, committed]
      properties:
        name: {type: string}
        channel: {type: string}
        stream: {$ref: "#/components/schemas/Stream"}
        state: {type: string, enum: [running, idle, overtaken, cut]}
        recording: {$ref: "#/components/schemas/Id"}
        position: {$ref: "#/components/schemas/Position"}
        span: {type: string}
        lag: {$ref: "#/components/schemas/Count"}
        oldest_unread: {$ref: "#/components/schemas/Time"}
        age_seconds: {type: number, description: Of the oldest unread message. It is 0 if oldest_unread is absent.}
        committed: {$ref: "#/components/schemas/Time"}
        holding: {type: boolean, description: Retention waits for it.}
        at_risk: {type: boolean, description: Retention will soon overtake it.}
        problem: {type: string}
        address: {type: string, description: Where a running consumer's process calls from.}
    Producer:
      type: object
      required: [recording, name, next, address, since]
      properties:
        recording: {$ref: "#/components/schemas/Id"}
        name: {type: string}
        next: {$ref: "#/components/schemas/Count"}
        address: {type: string}
        since: {$ref: "#/components/schemas/Time"}
    Replay:
      type: object
      required: [id, recording, from, position, since]
      properties:
        id: {type: string}
        recording: {$ref: "#/components/schemas/Id"}
        from: {$ref: "#/components/schemas/Position"}
        position: {$ref: "#/components/schemas/Position"}
        until: {$ref: "#/components/schemas/Position"}
        subscription: {type: string}
        bound: {$ref: "#/components/schemas/Position"}
        member: {type: string}
        address: {type: string}
        since: {$ref: "#/components/schemas/Time"}
        aeron: {type: boolean, description: It goes to an Aeron client.}
    Cursor:
      type: object
      required: [position]
      properties:
        position: {$ref: "#/components/schemas/Position"}
        span: {$ref: "#/components/schemas/Count"}
    ReplayQuery:
      type: object
      properties:
        recording: {$ref: "#/components/schemas/Id"}
        channel: {type: string}
        stream: {$ref: "#/components/schemas/Stream"}
        allow_purged: {type: boolean}
        all_days: {type: boolean, description: Take recording for every day of its chain.}
        one_day: {type: boolean, description: End at the roll of recording even with through_stops.}
        from: {$ref: "#/components/schemas/Cursor"}
        last: {$ref: "#/components/schemas/Count"}
        length: {$ref: "#/components/schemas/Count"}
        since: {type: integer, format: int64, description: Nanoseconds since 1970.}
        before: {type: integer, format: int64, description: Nanoseconds since 1970.}
        follow: {type: boolean}
        through_stops: {type: boolean}
    ReplayRange:
      type: object
      required: [recording, from, until, as_of]
      properties:
        recording: {$ref: "#/components/schemas/Id"}
        from: {$ref: "#/components/schemas/Cursor"}
        until: {$ref: "#/components/schemas/Position"}
        one_day: {type: boolean, description: It ends at a roll.}
        tag: {type: integer, description: Tells the recording from a later one with its id.}
        as_of: {$ref: "#/components/schemas/Count"}
        pending: {$ref: "#/components/schemas/ReplayQuery"}
        delivery: {$ref: "#/components/schemas/Count"}
        taken: {$ref: "#/components/schemas/Count"}
        follow: {type: boolean}
        through_stops: {type: boolean}
