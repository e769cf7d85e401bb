<?php
// Usage: share.php PLACEMENT HOST:PORT... Counts the keys that Go wrote, and writes its own.
$mc = new Memcached();
if ($argv[1] === 'libmemcached-ketama') {
    $mc->setOption(Memcached::OPT_LIBKETAMA_COMPATIBLE, true);
}
foreach (array_slice($argv, 2) as $server) {
    [$host, $port] = explode(':', $server);
    $mc->addServer($host, (int) $port);
}
$found = 0;
for ($i = 0; $i < 200; $i++) {
    $found += $mc->get("key:$i") === 'old';
    $mc->set("php:key:$i", 'from php');
}
echo "found $found\n";
