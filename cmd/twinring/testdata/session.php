<?php
// Usage: session.php HOST PORT. For each line of input, serves a round of requests with
// sessions in memcached. The handler keeps its defaults: the binary protocol, and locking.
ini_set('session.save_handler', 'memcached');
ini_set('session.save_path', "$argv[1]:$argv[2]");
ini_set('session.use_cookies', '0');
ini_set('session.cache_limiter', '');

// Printing through PHP would count as sending headers, after which no session starts.
function say(string $line): void
{
    fwrite(STDOUT, "$line\n");
}

function check(bool $ok, string $what): void
{
    if (!$ok) {
        say("failed: $what");
        exit(1);
    }
}

check(ini_get('memcached.sess_locking') && ini_get('memcached.sess_binary_protocol'), 'the defaults');
$other = new Memcached();
$other->addServer($argv[1], (int) $argv[2]);
$prefix = ini_get('memcached.sess_prefix');
$visits = [];
for ($round = 0; fgets(STDIN) !== false; $round++) {
    for ($user = 0; $user < 10; $user++) {
        session_id("user$user");
        // A lock that is in flight at a kill may fail, and may be held. No other may.
        if (!@session_start()) {
            check(!isset($failedIn) || $failedIn < $round - 1, 'a second lock');
            $failedIn = $round;
            $other->delete("{$prefix}lock.user$user");
            check(session_start(), 'start');
        }
        check(($_SESSION['visits'] ?? 0) === ($visits[$user] ?? 0), 'read');
        check($other->get("{$prefix}lock.user$user") !== false, 'the lock is held');
        $visits[$user] = $_SESSION['visits'] = ($visits[$user] ?? 0) + 1;
        check(session_write_close(), 'write');
        check($other->get("{$prefix}lock.user$user") === false, 'the lock is free');
    }
    say('ok');
}
